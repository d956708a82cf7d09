// The form that tries a workload.

import { post } from "./daemon.js";
import { openEntry, planFacts, problem } from "./plan.js";
import { chooseJob } from "./tunes.js";
import { $, badge, empty, html, show, time } from "./view.js";

const { workload, device, tune, send } = $("#try form").elements;

export function offerDevices(devices) {
  const offered = new Set([...device.options].map((option) => option.value));
  device.append(...devices.filter(({ id }) => !offered.has(id)).map(({ id }) => html("option", {}, id)));
}

function answerView({ key, origin, plan }, microseconds) {
  const open = html("button", { click: () => openEntry(key, plan.workload.op, plan) }, "Plan and source");
  const title = html("h3", {}, badge(origin, "done"), ` in ${time(microseconds)}`);
  return [html("div", { class: "heading" }, title, open), planFacts(plan, ["Tuned", plan.tuned ? "yes" : "not yet"])];
}

$("#try form").addEventListener("submit", async (event) => {
  event.preventDefault();
  // The text goes as it was typed, so that the daemon judges it and an error's line is the user's.
  const features = workload.value.includes('"ranges"') ? ["tensor_map", "ranges"] : undefined;
  const options = JSON.stringify({ device: device.value, tune: tune.value, features }).slice(1);
  const start = performance.now();
  send.disabled = true;
  show($("#answer"), empty(tune.value === "wait" ? "Compiling and tuning…" : "Compiling…"));
  try {
    const answer = await post("v1/compile", `{"workload": ${workload.value}\n, ${options}`);
    show($("#answer"), answerView(answer, 1000 * (performance.now() - start)));
    if (answer.job) chooseJob(answer.job);
  } catch (error) {
    show($("#answer"), problem(error));
  }
  send.disabled = false;
});
