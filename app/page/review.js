// The client-side state of one report's review. Every count and outcome comes from the service.
import { fetchJson, postJson } from "./api.js";
import { showError } from "./dom.js";
import { getReviewer, promptForReviewer } from "./reviewer.js";

export class ReviewStore extends EventTarget {
  selectedId = null;
  /** Changes to a signed report, which are only previewed until they are signed. */
  draftChanges = [];
  #pendingChanges = [];
  #taskQueue = Promise.resolve();

  constructor(report, initialReport) {
    super();
    this.path = `reports/${report.id}`;
    const flagged = initialReport.images.flatMap((image) => image.detections.filter(({ counted }) => counted));
    this.flaggedIds = new Set(flagged.map(({ id }) => id));
    this.#setStoredReport(report);
  }

  get isSigned() {
    return this.storedReport.review_status !== "preliminary";
  }

  get hasUnsavedChanges() {
    return this.draftChanges.length + this.#pendingChanges.length > 0;
  }

  get selected() {
    return this.detections.get(this.selectedId);
  }

  /** Returns false for a detection that exists only in the draft, which has no image on the server. */
  isStored(detection) {
    return this.storedReport.images[detection.fieldNumber - 1].detections.some(({ id }) => id === detection.id);
  }

  /** Optimistic: a pending change overrides the server's verdict. */
  getVerdict(detection) {
    const change = this.#pendingChanges.findLast((pending) => pending.detection === detection.id);
    if (!change) return detection.review;
    return change.verdict === "undecided" ? null : (change.verdict ?? "accepted");
  }

  selectDetection(id) {
    this.selectedId = id;
    this.#notifyListeners();
  }

  /** Resolves to true once `change` is queued, before it is stored, or to false if no reviewer name was given. */
  async submitChange(change) {
    if (!(getReviewer() ?? (await promptForReviewer()))) return false;
    this.#pendingChanges.push(change);
    this.#notifyListeners();
    this.#enqueueTask(() => this.#flushChanges());
    return true;
  }

  /** Resolves once every queued request has completed. */
  waitForIdle() {
    return this.#taskQueue;
  }

  async signReport(comment) {
    await this.#enqueueTask(async () => {
      const content = {
        changes: this.draftChanges,
        sign_off: true,
        comment: comment === (this.storedReport.comment ?? "") ? null : comment,
      };
      try {
        this.#setStoredReport(await this.#postReview(content, false));
      } catch (error) {
        await this.#handleSaveError(error);
      }
    });
  }

  discardDraft() {
    return this.#enqueueTask(() => this.#setStoredReport(this.storedReport));
  }

  /** Serializes tasks, since each depends on the revision and the draft that the previous one produced. */
  #enqueueTask(task) {
    return (this.#taskQueue = this.#taskQueue.then(task));
  }

  async #flushChanges() {
    const [changes, selectedId] = [[...this.#pendingChanges], this.selectedId];
    if (!changes.length) return;
    try {
      const report = await this.#postReview({ changes: [...this.draftChanges, ...changes] }, this.isSigned);
      this.#pendingChanges.splice(0, changes.length);
      const previousDetections = this.detections;
      if (this.isSigned) this.#setDisplayedReport(report, [...this.draftChanges, ...changes]);
      else this.#setStoredReport(report);
      const addedId = [...this.detections.keys()].find((id) => !previousDetections.has(id));
      if (addedId && selectedId === this.selectedId) this.selectDetection(addedId);
    } catch (error) {
      this.#pendingChanges = [];
      await this.#handleSaveError(error);
    }
  }

  #postReview(content, isPreview) {
    const payload = { revision: this.storedReport.revision, reviewer: getReviewer(), ...content };
    return postJson(`${this.path}/reviews?min_confidence=0&preview=${isPreview}`, payload);
  }

  async #handleSaveError(error) {
    showError(`Not saved: ${error.message}`);
    const latestReport = await fetchJson(`${this.path}?min_confidence=0`).catch(() => this.storedReport);
    if (latestReport.revision === this.storedReport.revision) return this.#notifyListeners();
    if (error.status === 409) showError("Not saved: someone else has changed this report. You now see their version.");
    this.#setStoredReport(latestReport);
  }

  #setStoredReport(report) {
    this.storedReport = report;
    this.#setDisplayedReport(report, []);
  }

  #setDisplayedReport(report, draftChanges) {
    [this.report, this.draftChanges] = [report, draftChanges];
    const detections = report.images.flatMap(({ detections, preparation }, index) =>
      detections.map((detection) => ({ ...detection, fieldNumber: index + 1, preparation })),
    );
    this.detections = new Map(detections.map((detection) => [detection.id, detection]));
    this.#notifyListeners();
  }

  #notifyListeners() {
    this.dispatchEvent(new Event("change"));
  }

  /** Calls `onChange` now, and again whenever the value of `getState` changes. */
  watchState(getState, onChange) {
    let previousState;
    const checkState = () => {
      const state = JSON.stringify(getState());
      if (state === previousState) return;
      previousState = state;
      onChange();
    };
    this.addEventListener("change", checkState);
    checkState();
  }
}
