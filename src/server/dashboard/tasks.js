// Tasks: why they wait, the list of them, and one task's history.

import { aside, element, link, table, taskLink } from "./dom.js";
import { count, counted, duration, firstLine, moment, money, size } from "./format.js";

/** @type {Record<string, [words: string, tone: string]>} */
const STATES = {
  QUEUED: ["waiting", "warn"],
  INITIALIZING: ["starting", "warn"],
  RUNNING: ["running", "busy"],
  COMPLETE: ["complete", "good"],
  EXECUTOR_ERROR: ["failed", "alarm"],
  SYSTEM_ERROR: ["could not run", "alarm"],
  CANCELED: ["canceled", "quiet"],
};

/**
 * A task is complete for TES even if its command failed, where its client reads the status itself.
 * @param {Task} task
 */
function stateOf({ state, exit_code }) {
  const shown = state === "COMPLETE" && exit_code ? "EXECUTOR_ERROR" : state;
  const [words, tone] = STATES[shown] ?? [state.toLowerCase(), ""];
  return element("span", { class: tone }, words);
}

/** @param {Waiting} reply */
export function drawWaiting({ now, waiting }) {
  if (waiting.length === 0) return [aside("No task waits.")];
  return [
    table(waiting, [
      ["Tasks", "number", (group) => count(group.count)],
      ["For up to", "number", (group) => duration(now - group.since)],
      ["Oldest", "name", ({ tasks: [oldest] }) => (oldest ? taskLink(oldest) : null)],
      ["Reason", "words", (group) => firstLine(group.reason)],
    ]),
  ];
}

/** @param {TaskPage} page @param {URLSearchParams} view */
export function drawTasks({ now, count: total, tasks, next_page_token: next }, view) {
  const node = view.get("node");
  const isFiltered = ["search", "state", "node"].some((field) => view.has(field));
  const pages = element(
    "div",
    { class: "pages" },
    element(
      "span",
      { class: "quiet" },
      counted(total, "task"),
      node && ` on ${node}`,
      total > 1 && ", the newest first",
    ),
    isFiltered && link({ search: "", state: "", node: "" }, "Show all"),
    view.has("page") && link({ page: "" }, "Newest"),
    next !== null && link({ page: next }, "Older"),
  );
  if (tasks.length === 0) {
    return isFiltered || total > 0 ? [aside("No task matches."), pages] : [aside("No task has been submitted.")];
  }
  const shown = table(tasks, [
    ["Task", "name", taskLink],
    ["Workflow", "name", (task) => task.workflow],
    ["State", "", stateOf],
    ["Cpus, memory, disk", "", ({ request }) => requestOf(request)],
    ["Used", "", (task) => cpusAndMemory(task.cpus_used, task.memory_used_bytes)],
    ["Node", "", (task) => task.node],
    ["Submitted", "", (task) => moment(task.submitted_at)],
    ["Ran", "number", (task) => task.started_at !== null && duration((task.ended_at ?? now) - task.started_at)],
    ["Cost", "number", (task) => task.cost !== null && task.started_at !== null && money(task.cost)],
    ["Reason", "words", (task) => firstLine(task.reason ?? "")],
  ]);
  return [element("div", { class: "scroll" }, shown), pages];
}

/** @param {Task["request"]} request */
function requestOf({ cpus, memory_bytes, disk_bytes, gpus }) {
  return `${cpus}, ${size(memory_bytes)}, ${size(disk_bytes)}${gpus > 0 ? `, ${counted(gpus, "GPU")}` : ""}`;
}

/** What is not known is left out. @param {number | null} cpus @param {number | null} memory */
const cpusAndMemory = (cpus, memory) =>
  [cpus !== null && counted(cpus, "cpu"), memory !== null && size(memory)].filter(Boolean).join(", ");

/** @type {Record<string, string>} */
const RESTARTS = {
  "node-short": "restarted: its node ran short of memory",
  straggler: "restarted: it far outlived its kind",
};

/** @param {Attempt[]} attempts */
function drawAttempts(attempts) {
  /** @param {Attempt} attempt */
  const sequel = (attempt) => {
    if (attempt.preemption !== null) return RESTARTS[attempt.preemption] ?? "restarted";
    return attempt !== attempts.at(-1) && "retried";
  };
  const shown = table(attempts, [
    ["Attempt", "number", (attempt) => count(attempt.number)],
    ["Asked", "", ({ request }) => cpusAndMemory(request.cpus, request.memory_bytes)],
    ["Reserved", "", (attempt) => cpusAndMemory(attempt.reserved_cpus, attempt.reserved_memory_bytes)],
    ["Used", "", (attempt) => cpusAndMemory(attempt.cpus_used, attempt.peak_memory_bytes)],
    ["", "words", sequel],
  ]);
  return element("div", { class: "scroll" }, shown);
}

/** @param {Story} story */
export function drawStory(story) {
  const { id, name, workflow, history, lines } = story;
  return [
    element("h2", {}, name || id),
    element("p", { class: "quiet" }, stateOf(story), ` · ${id}`, workflow && ` · ${workflow}`),
    ...(history.length > 0 ? [drawAttempts(history)] : []),
    element("pre", {}, lines.join("\n")),
  ];
}

/** @param {Logs} reply */
export function drawLogs({ logs }) {
  const last = logs.at(-1);
  if (!last) return [];
  const parts = last.executors.flatMap(({ stdout, stderr }, index) => {
    const whose = last.executors.length > 1 ? ` of executor ${index + 1}` : "";
    return [...titled(`Standard output${whose}`, stdout), ...titled(`Standard error${whose}`, stderr)];
  });
  return [...parts, ...titled("Notes", last.notes.join("\n"))];
}

/** @param {string} title @param {string} text */
const titled = (title, text) => (text ? [element("h3", {}, title), element("pre", {}, text)] : []);
