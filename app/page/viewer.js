// Shows one field with its detections' boxes, and lets the reviewer add a detection.
import { downloadFile } from "./api.js";
import { createLabel, createSelect, createSvgElement, h, setChildren, showDialog, showError } from "./dom.js";
import { getOrganismOptions } from "./format.js";
import { ZoomController } from "./zoom.js";

const DEFAULT_FIELD_WIDTH_MICRONS = 150;

export function createViewerCard(review, loadImage, choices) {
  let [fieldNumber, isAdding] = [0, false];
  const getField = () => review.report.images[fieldNumber - 1];
  const imageLayer = createSvgElement("image", { preserveAspectRatio: "none" });
  const boxLayer = createSvgElement("g");
  const crosshair = createSvgElement("path", { class: "crosshair" });
  const canvas = createSvgElement(
    "svg",
    { tabindex: 0, role: "application", "aria-label": "Field. Arrows move, plus and minus zoom." },
    imageLayer,
    boxLayer,
    crosshair,
  );
  const zoom = new ZoomController(canvas, { onViewChange: renderBoxes, onTap: handleTap, onDrag: handleDrag });
  const statusText = h("p.muted", { "aria-live": "polite" });
  const fieldOptions = review.report.images.map((image, index) => [
    index + 1,
    `${index + 1}. ${image.filename}${image.assessable ? "" : " (not counted)"}`,
  ]);
  const fieldSelect = createSelect(fieldOptions, 1, {
    "aria-label": "Field",
    onchange: () => showField(Number(fieldSelect.value)),
  });
  const addButton = h("button", { onclick: () => setAddMode(!isAdding) }, "Add a parasite");

  function showField(requestedNumber) {
    if (requestedNumber === fieldNumber) return;
    fieldSelect.value = fieldNumber = requestedNumber;
    const { width, height, assessable } = getField();
    canvas.toggleAttribute("hidden", !width);
    addButton.disabled = !assessable;
    imageLayer.removeAttribute("href");
    setAddMode(false);
    if (!width) return;
    for (const attribute of Object.entries({ width, height })) imageLayer.setAttribute(...attribute);
    zoom.setImageSize(width, height);
    loadImage(`${review.path}/fields/${fieldNumber}/image`).then(
      (url) => requestedNumber === fieldNumber && imageLayer.setAttribute("href", url),
      showError,
    );
  }

  function setAddMode(isEnabled) {
    isAdding = isEnabled;
    addButton.setAttribute("aria-pressed", isEnabled);
    canvas.classList.toggle("adding", isEnabled);
    statusText.textContent = isEnabled
      ? "Click the parasite or drag a box around it. Or move it under the cross and press Enter."
      : `Field ${fieldNumber}: ${getField().summary}`;
    if (isEnabled) canvas.focus();
    renderBoxes();
  }

  function renderBoxes() {
    const size = 13 * zoom.imagePixelsPerScreenPixel;
    const visible = getField().detections.filter(
      (detection) => detection.counted || detection.review || detection.id === review.selectedId,
    );
    const boxes = visible.map((detection) => {
      const [x, y, right, bottom] = detection.box;
      const className = `box ${detection.counted ? "" : "uncounted"} ${detection.id === review.selectedId ? "selected" : ""}`;
      const text = `${detection.id} ${detection.review === "rejected" ? "rejected" : detection.label}`;
      return createSvgElement(
        "g",
        { class: className, "data-id": detection.id },
        createSvgElement("rect", { x, y, width: right - x, height: bottom - y }),
        createSvgElement("text", { x, y: Math.max(size, y - size / 3), "font-size": size }, text),
      );
    });
    setChildren(boxLayer, boxes);
    crosshair.setAttribute(
      "d",
      isAdding ? `M${zoom.x - size} ${zoom.y}h${2 * size}M${zoom.x} ${zoom.y - size}v${2 * size}` : "",
    );
  }

  function handleTap(point, target) {
    if (isAdding) return addDetection(point, point);
    const id = target.closest(".box")?.dataset.id;
    return id && review.selectDetection(id);
  }

  /** Returns true if the drag draws a box instead of panning. */
  function handleDrag(start, end, isFinished) {
    if (!isAdding) return false;
    crosshair.setAttribute("d", `M${start.x} ${start.y}H${end.x}V${end.y}H${start.x}Z`);
    if (isFinished) addDetection(start, end);
    return true;
  }

  async function addDetection(start, end) {
    const { width, height, microns_per_pixel: micronsPerPixel, preparation } = getField();
    const options = getOrganismOptions(choices, preparation);
    const menu = createSelect(options, options[0][0], { name: "organism" });
    const values = await showDialog("Add a parasite", "Add", createLabel("Organism", menu));
    setAddMode(false);
    if (!values) return;
    const typicalSize =
      choices.organisms[values.organism].size_microns / (micronsPerPixel ?? DEFAULT_FIELD_WIDTH_MICRONS / width);
    const padding = start === end ? typicalSize / 2 : 0;
    const getRange = (a, b, limit) => [
      Math.max(0, Math.min(a, b) - padding),
      Math.min(limit, Math.max(a, b) + padding),
    ];
    const [[x0, x1], [y0, y1]] = [getRange(start.x, end.x, width), getRange(start.y, end.y, height)];
    await review.submitChange({ field: fieldNumber, box: [x0, y0, x1, y1].map(Math.round), organism: values.organism });
  }

  canvas.addEventListener("keydown", (event) => {
    if (event.key === "Escape") setAddMode(false);
    if (event.key !== "Enter" || !isAdding) return;
    event.preventDefault();
    handleTap({ x: zoom.x, y: zoom.y });
  });
  const createButton = (text, label, onclick) => h("button", { onclick, "aria-label": label }, text);
  const downloadAnnotatedField = () =>
    downloadFile(
      `${review.path}/fields/${fieldNumber}/image?annotated=true`,
      `smear-${review.storedReport.id.slice(0, 8)}-field-${fieldNumber}.jpg`,
    );
  const buttons = [
    createButton("−", "Zoom out", () => zoom.zoomBy(1 / 1.5)),
    createButton("+", "Zoom in", () => zoom.zoomBy(1.5)),
    createButton("Fit", "Fit", () => zoom.zoomBy(0)),
    addButton,
    createButton("Save", "Save with boxes", downloadAnnotatedField),
  ];

  review.watchState(
    () => review.selectedId,
    () => {
      showField(review.selected?.fieldNumber ?? (fieldNumber || 1));
      if (review.selected) zoom.panToBox(review.selected.box);
    },
  );
  review.addEventListener("change", renderBoxes);
  return h(
    "section.card.stack.viewer",
    {},
    h("div.row", {}, h("h2", {}, "Fields"), fieldSelect, buttons),
    statusText,
    canvas,
  );
}
