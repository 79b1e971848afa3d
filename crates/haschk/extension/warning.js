// @ts-check
/** @type {HTMLElement} */ (document.getElementById("warning")).textContent =
  decodeURIComponent(location.hash.slice(1));
