// Sends a photo to the chosen model, and shows its labels as bars and its boxes on the picture.

import { ask } from "./daemon.js";
import { bar, figure, find, make, plural } from "./dom.js";

const LONGEST_SIDE = 1280; // of a picture that is redrawn before it is sent
const HUES = [165, 40, 330, 205, 90, 275, 15];

let tasks = new Map();
let photo = null;
let current = new AbortController();

export function offerModels(models) {
  const task = (model) => ["detect", "classify"].find((each) => model.tasks.includes(each));
  tasks = new Map(models.filter(task).map((model) => [model.name, task(model)]));
  const menu = find("model");
  const chosen = menu.value;
  menu.replaceChildren(...[...tasks.keys()].map((name) => new Option(name, name, false, name === chosen)));
  menu.hidden = !tasks.size;
}

/** Shows a file, and gives what to send for it. */
async function display(file) {
  const picture = find("picture");
  URL.revokeObjectURL(picture.src);
  picture.src = URL.createObjectURL(file);
  const isShown = await picture.decode().then(() => true, () => false);
  find("frame").style.setProperty("--aspect", picture.naturalWidth / picture.naturalHeight);
  find("frame").hidden = !isShown;
  find("invitation").hidden = isShown;
  if (!isShown || file.type === "image/jpeg") return file;
  // Browsers agree with the daemon on which way is up only for JPEG. Boxes must fit what is on the screen.
  const canvas = make("canvas", "");
  const scale = Math.min(1, LONGEST_SIDE / Math.max(picture.naturalWidth, picture.naturalHeight));
  canvas.width = Math.ceil(picture.naturalWidth * scale);
  canvas.height = Math.ceil(picture.naturalHeight * scale);
  canvas.getContext("2d").drawImage(picture, 0, 0, canvas.width, canvas.height);
  return new Promise((resolve) => canvas.toBlob(resolve));
}

const name = ({ label, index }) => label || `class ${index}`;

const percent = (score, digits) => `${(100 * score).toFixed(digits)}%`;

function barRow(found) {
  return make("li", "", make("span", "name", name(found)), bar(found.score), make("span", "number", percent(found.score, 1)));
}

function showClasses({ classes }) {
  // A quantised model gives most classes exactly 0, and their order means nothing.
  find("bars").append(...classes.filter((found, rank) => found.score > 0 || !rank).map(barRow));
}

function showDetections({ detections, width, height }) {
  const classes = [...new Set(detections.map((found) => found.index))];
  for (const found of detections) {
    const { x_min: left, y_min: top, x_max: right, y_max: bottom } = found.box;
    const box = make("div", "box", make("span", "", `${name(found)} ${percent(found.score, 0)}`));
    const inset = [top / height, 1 - right / width, 1 - bottom / height, left / width];
    box.style.inset = inset.map((fraction) => percent(fraction, 3)).join(" ");
    box.classList.toggle("right", left / width > 0.6);
    const row = barRow(found);
    row.className = "found";
    for (const element of [box, row]) element.style.setProperty("--hue", HUES[classes.indexOf(found.index) % HUES.length]);
    find("boxes").prepend(box); // the best lies on top
    find("bars").append(row);
  }
}

function clear(...ids) {
  for (const id of ids) find(id).replaceChildren();
}

async function run() {
  current.abort();
  const { signal } = (current = new AbortController());
  const model = find("model").value;
  clear("boxes", "bars", "failure");
  find("outcome").textContent = "Working…";
  try {
    const body = await photo;
    if (!model) throw new Error("No model that classifies or detects is loaded.");
    const start = performance.now();
    const answer = await ask(`v1/${tasks.get(model)}?${new URLSearchParams({ model })}`, { method: "POST", body, signal });
    const [result] = answer.results;
    if (result.detections) showDetections(result);
    else showClasses(result);
    const lead = result.detections ? `Found ${plural(result.detections.length, "object")}` : "Answered";
    find("outcome").textContent = `${lead} in ${figure(performance.now() - start)} ms`;
  } catch (error) {
    if (signal.aborted) return;
    clear("outcome");
    find("failure").textContent = error.message;
  }
}

function take(file) {
  if (!file || !find("gate").hidden) return;
  photo = display(file);
  run();
}

find("choose").addEventListener("click", () => find("file").click());
find("sample").addEventListener("click", async () => take(await (await fetch("page/sample.jpg")).blob()));
find("model").addEventListener("change", () => photo && run());
find("file").addEventListener("change", ({ target }) => {
  take(target.files[0]);
  target.value = ""; // so that the same file can be chosen again
});
addEventListener("paste", (event) => take(event.clipboardData.files[0]));
for (const type of ["dragover", "dragleave", "drop"]) {
  addEventListener(type, (event) => {
    event.preventDefault();
    find("stage").classList.toggle("target", type === "dragover");
    if (type === "drop") take(event.dataTransfer.files[0]);
  });
}
