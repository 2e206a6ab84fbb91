import { createLabel, h, showDialog } from "./dom.js";

const reviewerButton = document.getElementById("reviewer");

export const getReviewer = () => sessionStorage.getItem("reviewer");

export function setReviewer(name) {
  if (name) sessionStorage.setItem("reviewer", name.trim());
  Object.assign(reviewerButton, { textContent: getReviewer(), hidden: !getReviewer() });
}

export function createReviewerInput() {
  const properties = { name: "reviewer", required: true, maxLength: 200, pattern: ".*\\S.*" };
  return createLabel("Your name", h("input", { ...properties, value: getReviewer() ?? "" }));
}

export async function promptForReviewer() {
  const note = h("p.muted", {}, "It is recorded with each change that you make.");
  setReviewer((await showDialog("Who is reviewing?", "Continue", note, createReviewerInput()))?.reviewer);
  return getReviewer();
}

reviewerButton.onclick = promptForReviewer;
setReviewer();
