// Runs after the page's own script, uses the page as a reader would, and writes down what it saw.
const cells = (id) => [...document.querySelectorAll(`#${id} tbody tr`)].map((r) => [...r.cells].map((c) => c.textContent));
const seen = {
  title: document.title,
  scripts: document.scripts.length,
  overflows: document.documentElement.scrollWidth > innerWidth,
  devices: cells("devices"),
  misses: cells("misses"),
};
[...document.querySelectorAll("#models th button")].find((button) => button.textContent === "Coverage").click();
seen.models = cells("models");
seen.bars = [...document.querySelectorAll("#models meter")].filter((m) => m.offsetWidth > 1).map((m) => m.value);
document.body.append(Object.assign(document.createElement("output"), { id: "seen", textContent: JSON.stringify(seen) }));
