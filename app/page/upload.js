import { fetchJson } from "./api.js";
import { createLabel, createSelect, h, setChildren } from "./dom.js";
import { pluralize } from "./format.js";

const SPECIMEN_TYPE_OPTIONS = [
  ["", "Automatic"],
  ["blood", "Blood"],
  ["tissue", "Tissue"],
  ["culture", "Culture"],
];

const createIdempotencyKey = () => crypto.getRandomValues(new Uint32Array(4)).join("-");

async function listFilesRecursively(entry) {
  if (entry.isFile) return [await new Promise((resolve, reject) => entry.file(resolve, reject))];
  const reader = entry.createReader();
  const entries = [];
  for (let batch; (batch = await new Promise((resolve, reject) => reader.readEntries(resolve, reject))).length;) {
    entries.push(...batch);
  }
  return (await Promise.all(entries.sort((a, b) => a.name.localeCompare(b.name)).map(listFilesRecursively))).flat();
}

async function getDroppedFiles(transfer) {
  const fileLists = [...transfer.items]
    .filter((item) => item.kind === "file")
    .map((item) => {
      const entry = item.webkitGetAsEntry();
      return entry?.isDirectory ? listFilesRecursively(entry) : item.getAsFile();
    });
  return (await Promise.all(fileLists)).flat();
}

export function createUploadCard(signal) {
  let files = [];
  // A retry after a lost response must not create a second report.
  let idempotencyKey = createIdempotencyKey();
  const selection = h("div.row", { "aria-live": "polite" });
  const progress = h("progress", { hidden: true, "aria-label": "Upload" });
  const submitButton = h("button.primary", { type: "submit", disabled: true }, "Analyse");

  function setFiles(newFiles) {
    [files, idempotencyKey, submitButton.disabled] = [newFiles, createIdempotencyKey(), !newFiles.length];
    const clearButton = h("button", { onclick: () => setFiles([]) }, "Clear");
    setChildren(
      selection,
      newFiles.length ? [h("strong", {}, `${pluralize(newFiles.length, "file")} chosen`), clearButton] : [],
    );
  }

  function createFilePicker(text, properties) {
    const input = h("input", { type: "file", hidden: true, ...properties });
    input.onchange = () => {
      setFiles([...files, ...input.files]);
      input.value = "";
    };
    return [h("button", { onclick: () => input.click() }, text), input];
  }

  async function submitSpecimen(event) {
    event.preventDefault();
    const body = new FormData(form);
    for (const file of files) body.append("files", file);
    [submitButton.disabled, progress.hidden, progress.value] = [true, false, 0];
    try {
      const headers = { "Idempotency-Key": idempotencyKey };
      const report = await fetchJson("analyze", {
        method: "POST",
        body,
        headers,
        onProgress: (fraction) => (progress.value = fraction),
      });
      if (!signal.aborted) location.hash = `#/reports/${report.id}`;
    } finally {
      [submitButton.disabled, progress.hidden] = [false, true];
    }
  }

  const cameraPicker = createFilePicker("Take a photo", { accept: "image/*" });
  cameraPicker[1].setAttribute("capture", "environment");
  const dropZone = h(
    "div.drop",
    {},
    h("strong", {}, "Drop one specimen's photos here"),
    h("p.muted", {}, "Thin film or tissue smear. Photos, a folder or a ZIP."),
    h("div.row", {}, createFilePicker("Choose files", { multiple: true }), cameraPicker),
    selection,
  );
  const createTextInput = (name, properties) =>
    h("input", { name, maxLength: 200, autocomplete: "off", ...properties });
  const form = h(
    "form.card.stack",
    { onsubmit: submitSpecimen, oninput: () => (idempotencyKey = createIdempotencyKey()) },
    h("h2", {}, "New specimen"),
    dropZone,
    createLabel("Specimen id", createTextInput("specimen_id")),
    h(
      "div.pair",
      {},
      createLabel("Patient id", createTextInput("patient_id")),
      createLabel("Order id", createTextInput("order_id")),
      createLabel("Specimen type", createSelect(SPECIMEN_TYPE_OPTIONS, "", { name: "specimen_type" })),
      createLabel(
        "µm per pixel",
        createTextInput("microns_per_pixel", { inputMode: "decimal", placeholder: "From the cells" }),
      ),
    ),
    h("label.row", {}, h("input", { type: "checkbox", name: "urgent", value: "true" }), "Urgent"),
    submitButton,
    progress,
  );

  // Listen on the document: by default, a drop outside dropZone navigates to the file.
  for (const name of ["dragover", "dragleave", "drop"]) {
    const handleDragEvent = async (event) => {
      event.preventDefault();
      dropZone.classList.toggle("over", name === "dragover");
      if (name === "drop") setFiles([...files, ...(await getDroppedFiles(event.dataTransfer))]);
    };
    document.addEventListener(name, handleDragEvent, { signal });
  }
  return form;
}
