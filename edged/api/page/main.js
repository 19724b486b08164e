// Polls the daemon while the page is in view, and asks for the token when it is refused.

import { ask, setToken, token } from "./daemon.js";
import { find } from "./dom.js";
import { showLive } from "./live.js";
import { showModels } from "./models.js";
import { offerModels } from "./photo.js";

const PERIOD = 1000;
const PATIENCE = 10000;

let shownModels = "";

function showState(text, tone) {
  const state = find("state");
  if (state.textContent !== text) state.textContent = text;
  state.className = `pill ${tone}`;
}

function show(status) {
  const reason = status.why_not_ready;
  showState(reason ? `Not ready: ${reason}` : "Ready", reason ? "warn" : "good");
  find("version").textContent = `${status.version} on ${location.hostname}`;
  showLive(status);
  // Drawing them anew would close an open menu, and drop a selection of text.
  const models = JSON.stringify(status.models);
  if (models !== shownModels) {
    shownModels = models;
    showModels(status.models);
    offerModels(status.models);
  }
}

function lock(isLocked) {
  find("gate").hidden = !isLocked;
  document.querySelector("main").hidden = isLocked;
}

async function poll() {
  try {
    if (!document.hidden) {
      show(await ask("page/status", { signal: AbortSignal.timeout(PATIENCE) }));
      lock(false);
    }
    document.body.classList.remove("stale");
  } catch (error) {
    if (error.code === "UNAUTHENTICATED") {
      lock(true);
      showState("Locked", "");
      find("refusal").textContent = token() || !error.message.includes("token") ? error.message.split(";")[0] : "";
      find("token").select();
      find("token").focus();
      return;
    }
    showState(error.code ? error.message : "No answer", "bad");
    document.body.classList.add("stale");
  }
  setTimeout(poll, PERIOD);
}

find("gate").addEventListener("submit", (event) => {
  event.preventDefault();
  setToken(find("token").value.trim());
  find("gate").hidden = true;
  poll();
});

poll();
