// A toy whose OOD points can be dragged. notebooks/toys.py writes its data into `data-toy`.
function playWithToy(box) {
  const toy = JSON.parse(box.dataset.toy), [wx, wy] = toy.weights;

  // The scores of oodpaper/book/toys.py. With two classes, MSP ranks points as |logit| does.
  const logit = ([x, y]) => wx * x + wy * y + toy.bias;
  const apart = (p, q) => (p[0] - q[0]) ** 2 + (p[1] - q[1]) ** 2;
  const nearest = p => toy.train.reduce((best, q) => apart(p, q) < apart(p, best) ? q : best);
  const onBoundary = p => p.map((v, n) => v - toy.weights[n] * logit(p) / (wx ** 2 + wy ** 2));
  const detectors = [
    { ...toy.detectors["msp"], score: p => Math.abs(logit(p)), from: onBoundary },
    { ...toy.detectors["(min, min)"], score: p => -apart(p, nearest(p)), from: nearest },
  ];
  function auroc(score, ood) {
    const outside = ood.map(score);
    let wins = 0;
    for (const a of toy.test.map(score)) for (const b of outside) wins += a > b ? 1 : a === b ? 0.5 : 0;
    return 100 * (wins / (toy.test.length * ood.length));
  }
  // Python rounds 81.25 to 81.2 in the static figures, and toFixed would not.
  const percent = new Intl.NumberFormat("en", { minimumFractionDigits: 1, maximumFractionDigits: 1, roundingMode: "halfEven" });

  // The plot is 100 units square, so that its units are also the handle's percentages.
  const { low, span } = toy;
  const plotted = ([x, y]) => [100 * (x - low[0]) / span, 100 - 100 * (y - low[1]) / span];
  const path = (points, mark) => points.map(p => `M${plotted(p)}${mark}`).join("");
  const line = (p, q) => `M${plotted(p)}L${plotted(q)}`;
  const dot = "m-.9 0a.9 .9 0 1 0 1.8 0a.9 .9 0 1 0-1.8 0", cross = "m-.9-.9l1.8 1.8m0-1.8l-1.8 1.8";
  const [bx, by] = onBoundary(low.map(v => v + span / 2)), far = span / Math.hypot(wx, wy);
  box.innerHTML = `
    <div class="toy-title"><strong>${toy.name}</strong><button type="button" aria-label="Reset ${toy.name}">Reset</button></div>
    <div class="toy-plot">
      <svg viewBox="0 0 100 100" aria-hidden="true">
        <path class="toy-boundary" d="${line([bx - far * wy, by + far * wx], [bx + far * wy, by - far * wx])}"/>
        <path d="${path(toy.train, dot)}"/><path fill="white" d="${path(toy.test, dot)}"/>
        ${detectors.map(d => `<path class="toy-reach" style="stroke: ${d.colour}"/>`).join("")}
        <path class="toy-ood"/>
      </svg>
      <div class="toy-handle" tabindex="0" role="application" aria-label="${toy.name}'s OOD points. The arrow keys move them."></div>
    </div>
    <div role="status">
      ${detectors.map(d => `<div class="toy-score" style="--colour: ${d.colour}">${d.name} <span>AUROC <b></b></span></div>`).join("")}
      <div>OOD centre: <span class="toy-centre"></span></div>
    </div>`;
  const one = selector => box.querySelector(selector), all = selector => box.querySelectorAll(selector);
  const svg = one("svg"), handle = one(".toy-handle");

  let centre;
  function show(point) {
    centre = point;
    const ood = toy.ood.map(p => p.map((v, n) => v + (centre[n] - toy.centre[n])));
    one(".toy-ood").setAttribute("d", path(ood, cross));
    [handle.style.left, handle.style.top] = plotted(centre).map(v => `${v}%`);
    one(".toy-centre").textContent = `[${centre.join(", ")}]`;
    detectors.forEach(({ score, from }, n) => {
      const value = auroc(score, ood), row = all(".toy-score")[n];
      row.querySelector("b").textContent = `${percent.format(value)}%`;
      row.style.setProperty("--auroc", `${value}%`);
      all(".toy-reach")[n].setAttribute("d", line(centre, from(centre)));
    });
  }
  // To round numbers, so that the readout can be typed back in as a parameter.
  const step = 10 ** Math.floor(Math.log10(span / 100));
  const move = point => show(point.map((v, n) => {
    const inside = Math.min(Math.max(v, low[n] + 0.05 * span), low[n] + 0.95 * span);
    return Number((step * Math.round(inside / step)).toPrecision(12));
  }));
  function pointed({ clientX, clientY }) {
    const { left, bottom, width } = svg.getBoundingClientRect();
    return [clientX - left, bottom - clientY].map((pixels, n) => low[n] + span * pixels / width);
  }

  let grip;  // where the handle was taken, so that it does not jump to the pointer
  handle.onpointerdown = event => {
    if (event.button) return;
    grip = pointed(event).map((v, n) => v - centre[n]);
    handle.setPointerCapture(event.pointerId);
  };
  handle.onpointermove = event => {
    if (handle.hasPointerCapture(event.pointerId)) move(pointed(event).map((v, n) => v - grip[n]));
  };
  handle.onkeydown = event => {
    const way = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, 1], ArrowDown: [0, -1] }[event.key];
    if (!way || event.altKey || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    event.stopPropagation();  // or Sphinx would turn the page
    move(centre.map((v, n) => v + way[n] * step * (event.shiftKey ? 1 : 5)));
  };
  svg.onclick = event => move(pointed(event));
  one("button").onclick = () => show(toy.centre);
  show(toy.centre);
}

document.addEventListener("DOMContentLoaded", () => {
  document.querySelectorAll("[data-toy]").forEach(playWithToy);
  // Written here, since a notebook without this script has no plots to explain.
  document.querySelector(".toys")?.insertAdjacentHTML("beforebegin", `<p>
    Drag the purple circle, click where it should go, or Tab to it and use the arrow keys (with Shift
    for small steps). Confidence grows with the blue line, to the dashed boundary. The distance score
    falls with the brown line, to the nearest training point. ID test points are hollow.</p>`);
});
