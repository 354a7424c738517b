// This runs before the page is drawn, so that the theme does not flash.
"use strict";

if (localStorage.theme) document.documentElement.dataset.theme = localStorage.theme;
