// Strings are only ever inserted as text nodes, so user input cannot become markup.

/** Hyperscript: creates an element from a "tag.class" selector. */
export function h(selector, properties = {}, ...children) {
  const [tag, ...classNames] = selector.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classNames);
  for (const [name, value] of Object.entries(properties)) {
    if (name.includes("-") || name === "role") element.setAttribute(name, value);
    else element[name] = value;
  }
  if (tag === "button" && !properties.type) element.type = "button";
  return setChildren(element, children);
}

export function createSvgElement(tag, attributes = {}, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return setChildren(element, children);
}

export function setChildren(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((child) => child || child === 0));
  return element;
}

export function createSelect(options, selectedValue, properties = {}) {
  const element = h(
    "select",
    properties,
    options.map(([value, text]) => h("option", { value }, text)),
  );
  element.value = selectedValue;
  return element;
}

export const createLabel = (text, control) => h("label", {}, h("span", {}, text), control);

export function showError(error) {
  const alert = document.getElementById("alert");
  const dismissButton = h("button", { onclick: () => (alert.hidden = true) }, "Dismiss");
  setChildren(alert, h("span", {}, error.message ?? error), dismissButton).hidden = false;
}

/** Resolves to the form's values, or to null if the dialog is cancelled. */
export function showDialog(title, submitText, ...content) {
  const cancelButton = h("button", { onclick: () => dialog.close() }, "Cancel");
  const buttons = h("div.row", {}, h("button.primary", { type: "submit", value: "yes" }, submitText), cancelButton);
  const form = h("form.stack", { method: "dialog" }, h("h2", {}, title), content, buttons);
  const dialog = document.body.appendChild(h("dialog", { "aria-label": title }, form));
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => {
      resolve(dialog.returnValue === "yes" ? Object.fromEntries(new FormData(form)) : null);
      dialog.remove();
    };
  });
}

/** Runs `task` now and then every `intervalMs`, until `signal` aborts or `task` resolves to false. */
export async function runPeriodically(signal, intervalMs, task) {
  while (!signal.aborted && (await task().catch(showError)) !== false) {
    await new Promise((resolve) => setTimeout(resolve, intervalMs));
  }
}
