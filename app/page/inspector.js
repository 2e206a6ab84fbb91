// Shows the selected detection, with the controls that amend it.
import { createLabel, createSelect, h, setChildren, showError } from "./dom.js";
import { VERDICT_LABELS, getOrganismOptions, toSentenceCase } from "./format.js";

const toOptions = (values) =>
  values.map((value) => [String(value), toSentenceCase({ true: "yes", false: "no" }[value] ?? String(value))]);
const addPlaceholder = (options, value, text) => (value === "" ? [["", text], ...options] : options);

function createLabelMenus(detection, choices, amendSelected) {
  const createMenu = (name, title, options, value, toChange = (selected) => ({ [name]: selected })) =>
    createLabel(
      title,
      createSelect(options, value, { name, onchange: ({ target }) => amendSelected(toChange(target.value)) }),
    );

  const organism = choices.organisms[detection.organism];
  const organismKey = detection.species_uncertain ? organism.genus : detection.organism;
  const menus = [createMenu("organism", "Organism", getOrganismOptions(choices, detection.preparation), organismKey)];
  if (organism.group === "malaria") {
    const stage = detection.stage ?? "";
    menus.push(
      createMenu("stage", "Stage", addPlaceholder(toOptions(choices.stages), stage, "Uncertain"), stage),
      createMenu(
        "species",
        "Species",
        toOptions(["undetermined", ...choices.species]),
        detection.species ?? "undetermined",
      ),
    );
  }
  for (const [name, values] of Object.entries(organism.has_morphology ? choices.morphology : {})) {
    const call = detection.morphology?.[name];
    const current = String(call?.value ?? "");
    const title = toSentenceCase(name) + (call ? ` (${Math.round(100 * call.probabilities[current])}%)` : "");
    const toChange = (selected) => ({ morphology: { [name]: values.find((value) => String(value) === selected) } });
    menus.push(createMenu(name, title, addPlaceholder(toOptions(values), current, "Not given"), current, toChange));
  }
  return menus;
}

export function createInspectorCard(review, loadImage, choices, moveSelection, signal) {
  const amendSelected = (change) => review.selected && review.submitChange({ detection: review.selectedId, ...change });
  const amendAndAdvance = async (change) => (await amendSelected(change)) && moveSelection(1);
  const shortcuts = {
    a: () => amendAndAdvance({ verdict: "accepted" }),
    r: () => amendAndAdvance({ verdict: "rejected" }),
    u: () => amendSelected({ verdict: "undecided" }),
    arrowright: () => moveSelection(1),
    arrowleft: () => moveSelection(-1),
    ...Object.fromEntries(
      choices.stages.map((stage, index) => [
        index + 1,
        () => review.selected?.organism === "plasmodium" && amendAndAdvance({ stage }),
      ]),
    ),
  };
  const handleKeyDown = (event) => {
    const action = shortcuts[event.key.toLowerCase()];
    // Shortcuts stay active in `menus`: there the select's type-ahead would turn R into an amendment, which accepts.
    const isTyping = !menus.contains(event.target) && event.target.closest("input, select, textarea, dialog");
    // Ignore auto-repeat, which would give verdicts on detections that were never displayed.
    const isRepeat = event.repeat && !event.key.startsWith("Arrow");
    if (!action || isTyping || isRepeat || event.defaultPrevented || event.ctrlKey || event.metaKey || event.altKey)
      return;
    event.preventDefault();
    action();
  };
  document.addEventListener("keydown", handleKeyDown, { signal });

  const createKeyHint = (key) => h("kbd", {}, key);
  const createButton = (text, key) =>
    h("button", { onclick: shortcuts[key], "aria-label": text }, `${text} `, createKeyHint(key.toUpperCase()));
  const header = h("div.row.spread");
  const image = h("img");
  const description = h("div", { "aria-live": "polite" });
  const menus = h("div.pair");
  const verdictButtons = h(
    "div.verdicts",
    {},
    createButton("Accept", "a"),
    createButton("Reject", "r"),
    createButton("Undo", "u"),
  );
  const shortcutHelp = h(
    "p.muted.keys",
    {},
    [createKeyHint("←"), " ", createKeyHint("→"), " move · "],
    [createKeyHint(1), " to ", createKeyHint(choices.stages.length), ` accept as ${choices.stages.join(", ")}`],
  );
  const element = h(
    "section.card.stack.inspector",
    {},
    header,
    image,
    verdictButtons,
    description,
    menus,
    shortcutHelp,
  );

  function renderInspector() {
    const detection = review.selected;
    element.hidden = !detection;
    if (!detection) return;
    const { id, confidence, size_microns: size, heat_map_peak: hasHeatMap } = detection;
    const verdict = review.getVerdict(detection);
    setChildren(
      header,
      h("h2", {}, `Detection ${id}`),
      h("span.badge", {}, VERDICT_LABELS[verdict] ?? (detection.counted ? "Flagged" : "Near miss")),
    );
    const details = [
      verdict !== "added" && `Confidence ${confidence.toFixed(2)}`,
      size && `${size.join(" × ")} µm`,
      hasHeatMap && "heat map on the right",
    ];
    setChildren(description, h("p", {}, detection.description), h("p.muted", {}, details.filter(Boolean).join(" · ")));
    const focusedName = menus.contains(document.activeElement) && document.activeElement.name;
    setChildren(menus, createLabelMenus(detection, choices, amendSelected));
    if (focusedName) menus.querySelector(`[name="${focusedName}"]`)?.focus();

    const path = review.isStored(detection)
      ? `${review.path}/detections/${id}/${hasHeatMap ? "heatmap" : "image"}`
      : "";
    if (path === image.dataset.path) return;
    // Clear the previous detection's image while this one loads.
    image.removeAttribute("src");
    [image.dataset.path, image.alt] = [path, ""];
    if (path)
      loadImage(path).then(
        (url) => image.dataset.path === path && Object.assign(image, { src: url, alt: detection.description }),
        showError,
      );
  }

  review.watchState(
    () => [review.selected, review.selected && review.getVerdict(review.selected), review.storedReport.revision],
    renderInspector,
  );
  return element;
}
