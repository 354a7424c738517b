# PostgreSQL, Temporal's development server and four workers, with no port open to the host. See docs/cluster.md.
x-remit: &remit
  build: .
  image: remit
  init: true
  environment:
    PGPASSWORD: ${POSTGRES_PASSWORD:?Choose a password for the database}
    ANTHROPIC_API_KEY:
    OPENAI_API_KEY:
    GEMINI_API_KEY:
    OPENROUTER_API_KEY:
  volumes:
    - workspace:/workspace

services:
  postgres:
    image: postgres:17
    command: [postgres, -c, max_connections=300]
    restart: unless-stopped
    environment:
      POSTGRES_USER: remit
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?Choose a password for the database}
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      test: [CMD, pg_isready, -h, 127.0.0.1, -U, remit]
      interval: 2s
      retries: 30

  temporal:
    image: temporalio/temporal:1.9.1
    command: [server, start-dev, --headless, --ip, 0.0.0.0, --db-filename, /home/temporal/temporal.db]
    restart: unless-stopped
    volumes:
      - temporal:/home/temporal
    healthcheck:
      test: [CMD, temporal, operator, namespace, describe, -n, default]
      interval: 2s
      retries: 30

  settings: # written once; they are yours to edit after that
    <<: *remit
    entrypoint: [sh, -c]
    command:
      - >-
        [ -e remit.toml ] ||
        printf '[cluster]\ndatabase = "postgresql://remit@postgres/remit"\ntemporal = "temporal:7233"\n' > remit.toml

  worker:
    <<: *remit
    restart: unless-stopped
    stop_grace_period: 30s
    deploy:
      replicas: 4
    depends_on:
      settings: { condition: service_completed_successfully }
      postgres: { condition: service_healthy }
      temporal: { condition: service_healthy }

volumes:
  workspace:
  postgres:
  temporal:
