import { h } from "./dom.js";

// Each state has a symbol and a label, so that color is never the only cue.
const STATE_LABELS = {
  detected: "▲ Detected",
  inconclusive: "? Inconclusive",
  not_seen: "○ Not seen",
  not_assessable: "– Not assessable",
  preliminary: "Awaiting review",
  final: "✓ Final",
  corrected: "✓ Corrected",
};

export const VERDICT_LABELS = { accepted: "✓ Accepted", rejected: "✕ Rejected", added: "+ Added" };

export const createBadge = (state) => h(`span.badge.${state ?? "pending"}`, {}, STATE_LABELS[state] ?? "Examining…");
export const formatNumber = (value) => value.toLocaleString("en", { maximumFractionDigits: 10 });
export const pluralize = (count, noun) => `${formatNumber(count)} ${noun}${count === 1 ? "" : "s"}`;
export const toSentenceCase = (key) => key[0].toUpperCase() + key.slice(1).replaceAll("_", " ");
export const formatDateTime = (timestamp) =>
  new Date(timestamp).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });

/** Returns the select options for the organisms that can be counted in a field of `preparation`. */
export const getOrganismOptions = (choices, preparation) =>
  Object.entries(choices.organisms)
    .filter(([, organism]) => organism.preparations.includes(preparation))
    .map(([key, organism]) => [key, organism.name]);
