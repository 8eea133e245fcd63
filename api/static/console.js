// Every page works without this. It follows a running job, and fills in the token of the demo's link.
"use strict";

// A reload would abort the link or form that the visitor is waiting on.
let leaving = false;
addEventListener("beforeunload", () => (leaving = true));
addEventListener("pageshow", () => (leaving = false));

async function follow(bar) {
  try {
    const reply = await fetch(bar.dataset.follow, { redirect: "manual" });
    if (reply.type === "opaqueredirect" && !leaving) return location.reload(); // signed out
    if (reply.ok) {
      const job = await reply.json();
      if (!job.open && !leaving) return location.reload();
      const badge = bar.closest("li").querySelector(".badge");
      badge.textContent = job.state;
      if (job.total) {
        bar.max = job.total;
        bar.value = job.done;
        bar.nextElementSibling.value = `${Math.floor((100 * job.done) / job.total)}%`;
      }
    }
  } catch {
    // The server is restarting; the job's row outlives it.
  }
  setTimeout(follow, 1000, bar);
}

document.querySelectorAll("progress[data-follow]").forEach(follow);

const token = new URLSearchParams(location.hash.slice(1)).get("token");
const field = document.querySelector("input[name=token]");
if (token && field) {
  field.value = token;
  history.replaceState(null, "", location.pathname);
}
