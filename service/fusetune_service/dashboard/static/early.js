// Runs before the first paint, so that neither the other theme nor a needless sign-in form flashes.
document.documentElement.dataset.theme = localStorage.getItem("fusetune-theme") ?? "";
document.documentElement.classList.toggle(
  "resuming",
  Boolean(sessionStorage.getItem("fusetune-token") ?? localStorage.getItem("fusetune-token")),
);
