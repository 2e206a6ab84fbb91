import { downloadFile, fetchBlob } from "./api.js";
import { createLabel, h, setChildren, showDialog } from "./dom.js";
import { createBadge, formatDateTime, pluralize, toSentenceCase } from "./format.js";
import { createResultCards, getResults } from "./results.js";
import { createReviewerInput, setReviewer } from "./reviewer.js";

const EXPORT_FORMATS = { pdf: "PDF", csv: "CSV", hl7: "HL7", fhir: "FHIR" };

export function createReportHeader(report, ...buttons) {
  const details = [
    report.patient_id && `Patient ${report.patient_id}`,
    report.order_id && `Order ${report.order_id}`,
    report.specimen_type && toSentenceCase(report.specimen_type),
    `Received ${formatDateTime(report.received_at)}`,
    report.signed_by && `Signed by ${report.signed_by}, ${formatDateTime(report.signed_at)}`,
  ];
  const title = h(
    "div.row",
    {},
    h("h1", {}, report.specimen_id ?? "No specimen id"),
    createBadge(report.outcome),
    report.outcome && createBadge(report.review_status),
  );
  return h(
    "div.row.spread",
    {},
    h("div", {}, title, h("p.muted", {}, details.filter(Boolean).join(" · "))),
    h("div.row", {}, buttons),
  );
}

async function promptForSignOff(review, choices) {
  await review.waitForIdle();
  const { report } = review;
  const unreviewedCount = [...review.detections.values()].filter(
    (detection) => detection.counted && !detection.review,
  ).length;
  const values = await showDialog(
    review.isSigned ? "Sign a corrected version" : "Sign off",
    "Sign",
    getResults(report, choices).map(([, result]) => h("div.row.spread", {}, result.title, createBadge(result.outcome))),
    unreviewedCount > 0 &&
      h("p.notice", {}, `${pluralize(unreviewedCount, "detection")} not reviewed will count as flagged.`),
    createReviewerInput(),
    createLabel("Comment", h("textarea", { name: "comment", maxLength: 2000, rows: 3, value: report.comment ?? "" })),
  );
  if (!values) return;
  setReviewer(values.reviewer);
  await review.signReport(values.comment.replace(/\r/g, "").replace(/\t/g, " ").trim());
}

async function promptForDeletion(review) {
  const warning = h("p", {}, "Its images and reviews go with it. This cannot be undone.");
  if (!(await showDialog("Delete this report?", "Delete", warning))) return;
  await fetchBlob(review.path, { method: "DELETE" });
  await review.discardDraft();
  location.hash = "#/";
}

function createNotices(review) {
  const { images, complete, comment } = review.report;
  const excluded = images.filter((image) => !image.assessable);
  const discardButton = h("button", { onclick: () => review.discardDraft() }, "Discard");
  return [
    review.draftChanges.length > 0 &&
      h("div.notice.row.spread", {}, "These corrections take effect only when they are signed.", discardButton),
    !complete && h("p.notice.warning", {}, "! Incomplete: a field failed."),
    excluded.length > 0 &&
      h(
        "p.notice",
        {},
        `${excluded.length} of ${pluralize(images.length, "field")} not counted. `,
        `${excluded[0].filename}: ${excluded[0].reason}.`,
      ),
    comment && h("p.card", {}, h("strong", {}, "Comment: "), comment),
  ];
}

export function createSummary(review, choices) {
  const element = h("div.stack");
  const exportReport = (format) =>
    downloadFile(
      `${review.path}?format=${format}`,
      `smear-${review.storedReport.id.slice(0, 8)}.${format === "fhir" ? "json" : format}`,
    );
  const exportButtons = Object.entries(EXPORT_FORMATS).map(([format, text]) =>
    h("button", { onclick: () => review.waitForIdle().then(() => exportReport(format)) }, text),
  );
  const deleteButton = h("button", { onclick: () => promptForDeletion(review) }, "Delete");

  function renderSummary() {
    const signText = review.isSigned ? "Sign correction" : "Sign off";
    const signButton = h("button.primary", { onclick: () => promptForSignOff(review, choices) }, signText);
    setChildren(
      element,
      createReportHeader(review.report, exportButtons, deleteButton, signButton),
      createNotices(review),
      createResultCards(review.report, choices),
    );
  }

  review.watchState(() => [review.storedReport.revision, review.draftChanges.length], renderSummary);
  return element;
}
