// Shows a report's deliveries, its review history and its text.
import { fetchJson } from "./api.js";
import { createDeliveryRow } from "./deliveries.js";
import { h, runPeriodically, setChildren } from "./dom.js";
import { formatDateTime } from "./format.js";

function formatChange({ detection, verdict, field, organism, stage, species, morphology }, choices) {
  const attributes = Object.entries(morphology).map((entry) => entry.join(" "));
  const labels = [choices.organisms[organism]?.short_name, stage, species, ...attributes].filter(Boolean);
  const action = detection ? `${detection} ${verdict}` : `added in field ${field}`;
  return labels.length ? `${action} (${labels.join(", ")})` : action;
}

function createReviewRow({ at: timestamp, reviewer, changes, comment, sign_off: isSigned }, choices) {
  const actions = [
    ...changes.map((change) => formatChange(change, choices)),
    comment && `commented "${comment}"`,
    isSigned && "signed off",
  ].filter(Boolean);
  return h(
    "li",
    {},
    h("strong", {}, reviewer),
    h("span.muted", {}, ` ${formatDateTime(timestamp)} `),
    actions.join("; "),
  );
}

export function createHistoryCard(review, choices, signal) {
  const [deliveryList, reviewList, reportText] = [h("ul.lines"), h("ul.lines"), h("pre")];
  const deliverySection = h("div", { hidden: true }, h("h2", {}, "Delivery"), deliveryList);
  const reviewSection = h("details", { ontoggle: refreshReviews }, h("summary", {}, "Who changed what"), reviewList);
  const textSection = h("details", { ontoggle: refreshText }, h("summary", {}, "Written report"), reportText);
  let renderedDeliveries;

  async function refreshReviews() {
    if (!reviewSection.open) return;
    const rows = (await fetchJson(`${review.path}/reviews`)).map((entry) => createReviewRow(entry, choices));
    setChildren(reviewList, rows.length ? rows : h("li.muted", {}, "Nobody has reviewed it yet."));
  }

  async function refreshDeliveries() {
    const deliveries = await fetchJson(`deliveries?report_id=${review.storedReport.id}`);
    if (renderedDeliveries === JSON.stringify(deliveries)) return;
    renderedDeliveries = JSON.stringify(deliveries);
    deliverySection.hidden = !deliveries.length;
    setChildren(
      deliveryList,
      deliveries.map((delivery) => createDeliveryRow(delivery, refreshDeliveries)),
    );
  }

  async function refreshText() {
    if (textSection.open) reportText.textContent = (await fetchJson(review.path)).text;
  }

  runPeriodically(signal, 2000, refreshDeliveries);
  review.watchState(
    () => review.storedReport.revision,
    () => Promise.all([refreshReviews(), refreshText()]),
  );
  return h("section.card.stack", {}, deliverySection, reviewSection, textSection);
}
