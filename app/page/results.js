// Shows each organism group's result, with the report's own outcomes, figures and sentences.
import { h } from "./dom.js";
import { createBadge, formatNumber, toSentenceCase } from "./format.js";

// Matches Python's ".3g" in the report's sentences: the exact binary value, with ties to even.
const formatPercent = (value) =>
  new Intl.NumberFormat("en", { maximumSignificantDigits: 3, roundingMode: "halfEven" }).format(value.toFixed(40));

/** A signed report lacks the groups that were declared after it was signed. */
export const getResults = (report, choices) =>
  choices.groups.filter((key) => key in report).map((key) => [key, report[key]]);

/** Highlights the non-zero figures. The result's sentences give all of them, with their assumptions. */
function createFigureList(result) {
  const figures = Object.entries({
    Parasitaemia: result.parasitaemia_percent && `${formatPercent(result.parasitaemia_percent)}%`,
    "Per µL, estimated": result.parasites_per_microlitre && formatNumber(result.parasites_per_microlitre),
    Species: result.infected_cells && toSentenceCase(result.named_species.join(" and ") || result.species),
    "Amastigotes per field": result.amastigotes_per_field && formatNumber(result.amastigotes_per_field),
    Grade: result.grade,
  }).filter(([, value]) => value);
  const items = figures.map(([name, value]) => h("div", {}, h("dt", {}, name), h("dd", {}, value)));
  return items.length > 0 && h("dl.figures", {}, items);
}

function createResultCard([key, result]) {
  const badges = h(
    "div.row",
    {},
    result.high_density && h("span.badge.warning", {}, "! High density"),
    createBadge(result.outcome),
  );
  return h(
    `section.card.stack.${result.outcome}`,
    { id: key },
    h("div.row.spread", {}, h("h2", {}, result.title), badges),
    h("p", {}, result.conclusion),
    createFigureList(result),
    result.details.length > 0 && h("p.muted", {}, result.details.join(" ")),
    result.suggestion && h("p.suggestion", {}, result.suggestion),
  );
}

export const createResultCards = (report, choices) =>
  h("div.results", { "aria-live": "polite" }, getResults(report, choices).map(createResultCard));
