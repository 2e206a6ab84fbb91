// The API key is kept in sessionStorage and sent as a header, not a cookie, which prevents cross-site request forgery.
import { createLabel, h, showDialog } from "./dom.js";

let pendingKeyPrompt = null;

/** Uses XMLHttpRequest, because fetch does not report upload progress. */
function sendRequest(path, { method = "GET", headers = {}, body, onProgress }) {
  return new Promise((resolve, reject) => {
    const request = Object.assign(new XMLHttpRequest(), { responseType: "blob" });
    request.open(method, path);
    const apiKey = sessionStorage.getItem("key");
    if (apiKey) request.setRequestHeader("Authorization", `Bearer ${apiKey}`);
    for (const header of Object.entries(headers)) request.setRequestHeader(...header);
    if (onProgress) request.upload.onprogress = (event) => onProgress(event.loaded / event.total);
    request.onload = () => resolve({ status: request.status, body: request.response, apiKey });
    request.onerror = () => reject(new Error("The service cannot be reached."));
    request.send(body);
  });
}

async function promptForApiKey(rejectedKey) {
  const input = h("input", { name: "key", type: "password", required: true, pattern: "\\s*[!-~]+\\s*" });
  const reason = rejectedKey
    ? "That key is not valid, or has been revoked."
    : "This service needs one. Its operator can create it.";
  const values = await showDialog("API key", "Continue", h("p.muted", {}, reason), createLabel("Key", input));
  pendingKeyPrompt = null;
  if (!values) throw new Error("An API key is required.");
  sessionStorage.setItem("key", values.key.trim());
}

export async function fetchBlob(path, options = {}) {
  const { status, body, apiKey } = await sendRequest(path, options);
  if (status === 401) {
    if (apiKey === sessionStorage.getItem("key")) await (pendingKeyPrompt ??= promptForApiKey(apiKey));
    return fetchBlob(path, options);
  }
  if (status < 300) return body;
  const problem = await new Response(body).json().catch(() => ({}));
  throw Object.assign(new Error(problem.detail ?? `The service returned HTTP status ${status}.`), { status });
}

export const fetchJson = async (path, options) => new Response(await fetchBlob(path, options)).json();

export function postJson(path, payload) {
  const headers = { "Content-Type": "application/json" };
  return fetchJson(path, { method: "POST", headers, body: JSON.stringify(payload) });
}

/** Returns a function from a path to a cached object URL. The URLs are revoked when `signal` aborts. */
export function createImageLoader(signal) {
  const urls = new Map();
  signal.addEventListener("abort", () => urls.forEach((url) => url.then(URL.revokeObjectURL, () => {})));
  return (path) => {
    if (!urls.has(path)) urls.set(path, fetchBlob(path).then(URL.createObjectURL));
    urls.get(path).catch(() => urls.delete(path));
    return urls.get(path);
  };
}

export async function downloadFile(path, filename) {
  const href = URL.createObjectURL(await fetchBlob(path));
  h("a", { href, download: filename }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
