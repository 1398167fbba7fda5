// Runs after the page's own script, uses the page as a reader would, and writes down what it saw.
const texts = (selector) => [...document.querySelectorAll(selector)].map((node) => node.textContent);
const afterClick = () => {
  document.querySelector("#layers th.number button").click();
  return texts("#layers td:first-child");
};
const isDrawn = (selector) => [...document.querySelectorAll(selector)].some((n) => n.getBoundingClientRect().width > 1);
const seen = {
  title: document.title,
  scripts: document.scripts.length,
  overflows: document.documentElement.scrollWidth > innerWidth,
  verdict: texts("#verdict p")[0],
  slowest_first: afterClick(),
  fastest_first: afterClick(),
  lanes: texts("#timeline .bar:not(.ruler) > span"),
  drawn: ["#split .track i", "#timeline .track i", "#roofline circle", "#progress circle"].filter(isDrawn),
};
document.body.append(Object.assign(document.createElement("output"), { id: "seen", textContent: JSON.stringify(seen) }));
