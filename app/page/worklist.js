import { fetchJson } from "./api.js";
import { createDeliveryRow } from "./deliveries.js";
import { createSelect, h, runPeriodically, setChildren } from "./dom.js";
import { createBadge, formatDateTime, pluralize } from "./format.js";

const PAGE_SIZE = 50;
const OUTCOME_OPTIONS = [
  ["", "Any result"],
  ["detected", "Detected"],
  ["inconclusive", "Inconclusive"],
  ["not_seen", "Not seen"],
  ["not_assessable", "Not assessable"],
];
const REVIEW_STATUS_OPTIONS = [
  ["", "All reports"],
  ["preliminary", "Awaiting review"],
  ["final", "Final"],
  ["corrected", "Corrected"],
];

function createReportRow(report) {
  const details = [
    formatDateTime(report.received_at),
    pluralize(report.field_count, "field"),
    report.patient_id && `patient ${report.patient_id}`,
  ];
  const progressText = `${report.field_count - report.unfinished_fields} of ${report.field_count} examined`;
  const title = h(
    "div.row",
    {},
    h("strong", {}, report.specimen_id ?? "No specimen id"),
    report.urgent && h("span.badge.warning", {}, "! Urgent"),
    report.outcome && !report.complete && h("span.badge.warning", {}, "! Incomplete"),
  );
  const description = h("div", {}, title, h("p.muted", {}, details.filter(Boolean).join(" · ")));
  const state = report.outcome ? createBadge(report.review_status) : h("span.muted", {}, progressText);
  return h("li", {}, h("a", { href: `#/reports/${report.id}` }, description, createBadge(report.outcome), state));
}

export function createWorklistCard(signal) {
  let [cursors, renderedContent, latestRequestId] = [[""], "", 0];
  const list = h("ul");
  const deliveryWarning = h("div.notice.warning", { hidden: true });
  const pagination = h("div.row");
  const filterForm = h(
    "form.row",
    { role: "search", onsubmit: (event) => event.preventDefault(), oninput: () => navigateToPage([""]) },
    h("input", {
      type: "search",
      name: "search",
      placeholder: "Specimen, patient or order id",
      "aria-label": "Search",
    }),
    createSelect(REVIEW_STATUS_OPTIONS, "", { name: "review_status", "aria-label": "Review status" }),
    createSelect(OUTCOME_OPTIONS, "", { name: "outcome", "aria-label": "Result" }),
  );

  function navigateToPage(cursorStack) {
    cursors = cursorStack;
    return refreshWorklist();
  }

  async function refreshWorklist() {
    const parameters = [...new FormData(filterForm), ["cursor", cursors.at(-1)]].filter(([, value]) => value);
    const requestId = ++latestRequestId;
    const [page, deliveries] = await Promise.all([
      fetchJson(`reports?${new URLSearchParams([...parameters, ["limit", PAGE_SIZE]])}`),
      fetchJson("deliveries"),
    ]);
    // Skip stale responses, and unchanged ones: re-rendering would drop the keyboard focus.
    const content = JSON.stringify([parameters, page, deliveries]);
    if (requestId !== latestRequestId || content === renderedContent) return;
    renderedContent = content;
    setChildren(
      list,
      page.reports.length
        ? page.reports.map(createReportRow)
        : h("li.empty", {}, parameters.length ? "No report matches." : "No specimens yet."),
    );
    setChildren(
      pagination,
      cursors.length > 1 && h("button", { onclick: () => navigateToPage(cursors.slice(0, -1)) }, "Newer"),
      page.next && h("button", { onclick: () => navigateToPage([...cursors, page.next]) }, "Older"),
    );
    const title = h("strong", {}, `! ${pluralize(deliveries.length, "result")} not delivered`);
    setChildren(
      deliveryWarning,
      title,
      h(
        "ul.lines",
        {},
        deliveries.slice(0, 5).map((delivery) => createDeliveryRow(delivery, refreshWorklist, true)),
      ),
    );
    deliveryWarning.hidden = !deliveries.length;
  }

  runPeriodically(signal, 3000, refreshWorklist);
  return h("section.card.stack.worklist", {}, h("h1", {}, "Worklist"), deliveryWarning, filterForm, list, pagination);
}
