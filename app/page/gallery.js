import { h, setChildren, showError } from "./dom.js";
import { VERDICT_LABELS } from "./format.js";

const MAX_NEAR_MISSES = 12;

function partitionDetections(review) {
  const detections = [...review.detections.values()].sort((a, b) => a.confidence - b.confidence);
  // Partition by revision 0, so that a thumbnail does not move when it is reviewed.
  const isFlagged = (detection) => review.flaggedIds.has(detection.id) || detection.confidence === 1;
  const nearMisses = detections.filter((detection) => !isFlagged(detection)).reverse();
  return [
    detections.filter(isFlagged),
    nearMisses.filter((detection, index) => index < MAX_NEAR_MISSES || detection.review),
  ];
}

export function createGalleryCard(review, loadImage) {
  const thumbnails = new Map();
  let orderedIds = [];
  const visibilityObserver = new IntersectionObserver(
    (entries) => {
      for (const { target } of entries.filter((entry) => entry.isIntersecting)) {
        visibilityObserver.unobserve(target);
        loadImage(target.dataset.path).then((url) => (target.src = url), showError);
      }
    },
    { rootMargin: "400px" },
  );

  function renderThumbnail(detection) {
    const { id, label } = detection;
    // An added detection's id is reused after a draft is discarded, so the cache key includes its box.
    const cacheKey = `${id} ${detection.box}`;
    if (!thumbnails.has(cacheKey))
      thumbnails.set(cacheKey, {
        image: h("img", { alt: "" }),
        button: h("button.cell", { onclick: () => inspectDetection(id), "data-id": id }),
      });
    const thumbnail = thumbnails.get(cacheKey);
    if (review.isStored(detection) && !thumbnail.image.dataset.path) {
      thumbnail.image.dataset.path = `${review.path}/detections/${id}/image`;
      visibilityObserver.observe(thumbnail.image);
    }
    const verdict = review.getVerdict(detection);
    const state = [verdict, label, id === review.selectedId].join();
    if (state !== thumbnail.state) {
      thumbnail.state = state;
      thumbnail.button.className = `cell ${verdict ?? ""}`;
      thumbnail.button.setAttribute("aria-current", id === review.selectedId);
      const caption = h("span.muted", {}, verdict === "added" ? id : `${id} · ${detection.confidence.toFixed(2)}`);
      setChildren(
        thumbnail.button,
        thumbnail.image,
        h("strong", {}, label),
        caption,
        verdict && h("span.badge", {}, VERDICT_LABELS[verdict]),
      );
    }
    return thumbnail.button;
  }

  function inspectDetection(id) {
    review.selectDetection(id);
    document.querySelector(".inspector").scrollIntoView({ block: "nearest" });
  }

  function moveSelection(offset) {
    const nextId = orderedIds[orderedIds.indexOf(review.selectedId) + offset];
    if (!nextId) return;
    review.selectDetection(nextId);
    // In a narrow viewport the inspector is above the gallery, and scrolling would hide it.
    if (matchMedia("(min-width: 901px)").matches)
      element.querySelector('[aria-current="true"]').scrollIntoView({ block: "nearest" });
  }

  const flaggedGrid = h("div.cells", { id: "flagged" });
  const nearMissGrid = h("div.cells", { id: "misses" });
  const progress = h("span.muted");
  const emptyMessage = h("p.muted", {}, "Nothing was flagged.");
  const nearMissHeader = h(
    "div",
    {},
    h("h2", {}, "Nearest misses"),
    h("p.muted", {}, "Not counted unless you accept them."),
  );
  const header = h("div.row.spread", {}, h("h2", {}, "Flagged, most doubtful first"), progress);
  const element = h("section.card.stack", {}, header, emptyMessage, flaggedGrid, nearMissHeader, nearMissGrid);

  function renderGrid(grid, detections) {
    const buttons = detections.map(renderThumbnail);
    if (buttons.length !== grid.children.length || buttons.some((button, index) => button !== grid.children[index]))
      setChildren(grid, buttons);
  }

  function renderGallery() {
    const [flagged, nearMisses] = partitionDetections(review);
    orderedIds = [...flagged, ...nearMisses].map(({ id }) => id);
    renderGrid(flaggedGrid, flagged);
    renderGrid(nearMissGrid, nearMisses);
    const reviewedCount = flagged.filter((detection) => review.getVerdict(detection)).length;
    progress.textContent = flagged.length ? `${reviewedCount} of ${flagged.length} reviewed` : "";
    [emptyMessage.hidden, nearMissHeader.hidden] = [flagged.length > 0, !nearMisses.length];
  }

  review.addEventListener("change", renderGallery);
  review.selectDetection(partitionDetections(review).flat()[0]?.id ?? null);
  return { element, moveSelection };
}
