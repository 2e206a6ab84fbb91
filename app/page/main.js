import { h, setChildren, showError } from "./dom.js";
import { renderReportView } from "./report.js";
import { createUploadCard } from "./upload.js";
import { createWorklistCard } from "./worklist.js";

const container = document.getElementById("view");
let currentRoute = { abortController: new AbortController() };

async function renderRoute() {
  if (location.hash === currentRoute.hash) return;
  if (currentRoute.hasUnsavedChanges?.() && !confirm("Leave, and lose the changes that are not saved?")) {
    return history.pushState(null, "", currentRoute.hash);
  }
  currentRoute.abortController.abort();
  const route = (currentRoute = { hash: location.hash, abortController: new AbortController() });
  const { signal } = route.abortController;
  const reportId = location.hash.match(/^#\/reports\/(\w+)$/)?.[1];
  document.getElementById("alert").hidden = true;
  setChildren(container);
  if (reportId) route.hasUnsavedChanges = await renderReportView(container, reportId, signal);
  else setChildren(container, h("div.home", {}, createUploadCard(signal), createWorklistCard(signal)));
}

addEventListener("hashchange", renderRoute);
addEventListener("beforeunload", (event) => currentRoute.hasUnsavedChanges?.() && event.preventDefault());
addEventListener("unhandledrejection", (event) => {
  event.preventDefault();
  showError(event.reason);
});
renderRoute();
