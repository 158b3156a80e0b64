const NARROWEST = 180;

// Axes and legends lie outside a chart's width, so it is drawn first and then fitted.
async function fit(view, box, signal) {
  if (!signal || !box.clientWidth) return;
  const spare = box.clientWidth - box.querySelector("svg").getBoundingClientRect().width;
  const width = Math.max(NARROWEST, Math.floor(view.signal(signal) + spare) - 1);
  if (Math.abs(width - view.signal(signal)) > 2) await view.signal(signal, width).resize().runAsync();
}

async function save(view, name) {
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob([await view.toSVG()], { type: "image/svg+xml" }));
  link.download = `${name}.svg`;
  link.click();
}

async function draw(figure) {
  const box = figure.querySelector(".chart");
  const specification = JSON.parse(figure.querySelector("script").textContent);
  const { view, vgSpec } = await vegaEmbed(box, specification, { renderer: "svg", actions: false });
  const own = ["width", ...(vgSpec.signals ?? []).map((signal) => signal.name)];
  const signal = ["width", "childWidth"].find(
    (name) => own.includes(name) && view.signal(name) === Number(document.body.dataset.chartWidth),
  );
  await fit(view, box, signal);
  new ResizeObserver(() => requestAnimationFrame(() => fit(view, box, signal))).observe(box);
  figure.querySelector("button").addEventListener("click", () => save(view, figure.dataset.name));
}

(async () => {
  for (const figure of document.querySelectorAll("figure")) {
    await draw(figure).catch((error) => {
      figure.querySelector(".chart").textContent = `This chart could not be drawn: ${error.message}`;
      console.error(error);
    });
  }
  document.body.dataset.drawn = "true";
})();
