import { postJson } from "./api.js";
import { h } from "./dom.js";

function formatStatus({ status, error }) {
  if (status === "delivered") return "✓ delivered";
  if (status === "superseded") return "replaced by a later version";
  if (status === "rejected") return `✕ rejected: ${error}`;
  return error ? `! still trying: ${error}` : "waiting to be sent";
}

export function createDeliveryRow(delivery, onResend, showsSpecimen = false) {
  const link = h("a", { href: `#/reports/${delivery.report_id}` }, delivery.specimen_id ?? "No specimen id");
  const subject = showsSpecimen ? link : `Revision ${delivery.revision}`;
  const resendButton = h(
    "button",
    { onclick: () => postJson(`deliveries/${delivery.id}/resend`).then(onResend) },
    "Resend",
  );
  const canResend = delivery.status === "delivered" || (delivery.error && delivery.status !== "superseded");
  return h(
    "li.row.spread",
    {},
    h("span", {}, subject, ` to ${delivery.destination}: ${formatStatus(delivery)}`),
    canResend && resendButton,
  );
}
