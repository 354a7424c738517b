"""The service's HTTP server: the JSON API, the console and sign-in. It only passes requests on to `api`."""
