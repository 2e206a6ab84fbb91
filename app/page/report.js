import { createImageLoader, fetchJson } from "./api.js";
import { h, runPeriodically, setChildren } from "./dom.js";
import { createGalleryCard } from "./gallery.js";
import { createHistoryCard } from "./history.js";
import { createInspectorCard } from "./inspector.js";
import { ReviewStore } from "./review.js";
import { createReportHeader, createSummary } from "./summary.js";
import { createViewerCard } from "./viewer.js";

function createProgressCard({ images }) {
  const finishedCount = images.filter((image) => image.assessable !== null).length;
  const rows = images.map((image) => h("li.muted", {}, h("strong", {}, image.filename), `: ${image.summary}`));
  return h(
    "section.card.stack",
    {},
    h("h2", {}, `${finishedCount} of ${images.length} fields examined`),
    h("progress", { max: images.length, value: finishedCount, "aria-label": "Fields examined" }),
    h("ul.progress-fields", {}, rows),
  );
}

/** Resolves to a function that returns whether the view has unsaved changes. */
export async function renderReportView(container, reportId, signal) {
  let report = await fetchJson(`reports/${reportId}?min_confidence=0`);
  await runPeriodically(signal, 0, async () => {
    if (report.outcome) return false;
    setChildren(container, createReportHeader(report), createProgressCard(report));
    const minDelay = new Promise((resolve) => setTimeout(resolve, 400));
    report = await fetchJson(`reports/${reportId}?min_confidence=0&wait=0.5`).finally(() => minDelay);
  });
  const [initialReport, choices] = await Promise.all([
    report.revision ? fetchJson(`reports/${reportId}?revision=0`) : report,
    fetchJson("choices"),
  ]);
  if (signal.aborted) return undefined;

  const [review, loadImage] = [new ReviewStore(report, initialReport), createImageLoader(signal)];
  const gallery = createGalleryCard(review, loadImage);
  const inspector = createInspectorCard(review, loadImage, choices, gallery.moveSelection, signal);
  setChildren(
    container,
    createSummary(review, choices),
    h("div.review-grid", {}, gallery.element, inspector, createViewerCard(review, loadImage, choices)),
    createHistoryCard(review, choices, signal),
    h("p.muted", {}, report.notice),
  );
  return () => review.hasUnsavedChanges;
}
