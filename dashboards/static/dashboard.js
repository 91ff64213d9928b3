// Draws the figures, keeps a live page current, and turns the pages of a report.
"use strict";

const REFRESH_MILLISECONDS = 2000;
const isReport = document.body.classList.contains("report");

function themed(layout) {
  const style = getComputedStyle(document.body);
  const colour = (name) => style.getPropertyValue(name).trim();
  const lines = { gridcolor: colour("--line"), zeroline: false, automargin: true };
  return {
    paper_bgcolor: "transparent",
    plot_bgcolor: "transparent",
    font: { family: style.fontFamily, size: 12, color: colour("--text") },
    legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom" },
    hoverlabel: {
      bgcolor: colour("--card"),
      bordercolor: colour("--faint"),
      font: { color: colour("--text") },
    },
    // On a touch screen, dragging must scroll the page.
    dragmode: matchMedia("(pointer: coarse)").matches ? false : "zoom",
    ...layout,
    margin: { l: 8, r: 8, t: layout.showlegend ? 30 : 8, b: 8, ...layout.margin },
    xaxis: { ...lines, ...layout.xaxis },
    yaxis: { ...lines, ...layout.yaxis },
  };
}

function draw(within) {
  for (const element of within.querySelectorAll("main:not([hidden]) .figure")) {
    const { data, layout } = JSON.parse(element.dataset.figure);
    Plotly.newPlot(element, data, themed(layout), { displayModeBar: false, responsive: true });
  }
}

// Each part of the page as the server sent it, before Plotly drew in it.
const sent = new WeakMap();

function takeChanges(main, fresh) {
  const present = new Map([...main.children].map((part) => [part.dataset.name, part]));
  const changed = [];
  let previous = null;
  for (const part of [...fresh.children]) {
    const old = present.get(part.dataset.name);
    // Replacing a part would close a list that is open in it.
    if (old && (old.querySelector("select:focus") || sent.get(old) === part.outerHTML)) {
      present.delete(part.dataset.name);
      previous = old;
      continue;
    }
    sent.set(part, part.outerHTML);
    previous ? previous.after(part) : main.prepend(part);
    part.querySelector(".scroll")?.scrollTo(old?.querySelector(".scroll")?.scrollLeft ?? 0, 0);
    previous = part;
    changed.push(part);
  }
  for (const part of present.values()) {
    part.querySelectorAll(".figure").forEach((figure) => Plotly.purge(figure));
    part.remove();
  }
  changed.forEach(draw);
}

async function follow(main) {
  const light = document.getElementById("live");
  for (const part of main.children) sent.set(part, part.outerHTML);
  let isLive = main.hasAttribute("data-live");
  light.textContent = isLive ? "live" : "";
  while (isLive) {
    await new Promise((resolve) => setTimeout(resolve, REFRESH_MILLISECONDS));
    if (document.hidden) continue;
    const answer = await fetch(location.href).then((reply) => reply.text()).catch(() => "");
    const page = new DOMParser().parseFromString(answer, "text/html");
    const fresh = page.querySelector("main");
    if (fresh) {
      isLive = fresh.hasAttribute("data-live");
      document.title = page.title;
      takeChanges(main, fresh);
    }
    light.textContent = !fresh ? "no answer" : isLive ? "live" : "";
    light.classList.toggle("bad", !fresh);
  }
}

function turnPage() {
  const pages = [...document.querySelectorAll("main")];
  const wanted = pages.find((page) => `#${page.id}` === location.hash) ?? pages[0];
  for (const page of pages) page.hidden = page !== wanted;
  document.getElementById("contents").value = `#${wanted.id}`;
  draw(wanted);
  scrollTo(0, 0);
}

document.addEventListener("change", ({ target }) => {
  if (isReport) {
    location.hash = target.value;
    return;
  }
  const address = new URL(location.href);
  address.searchParams.set(target.name, target.value);
  address.hash = target.closest("section")?.id ?? "";
  location.assign(address);
});
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => draw(document));

if (isReport) {
  addEventListener("hashchange", turnPage);
  turnPage();
} else {
  follow(document.querySelector("main"));
  draw(document);
}
