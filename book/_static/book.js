// Sphinx's search ignores numbers, and knows neither `op.` nor the command line's `max_logit`.
// So whatever has the query as its name comes first. oodpaper/book/lookup.py lists the names.
function putExactMatchesFirst() {
  const plain = name => name.toLowerCase().replace(/[^a-z0-9]/g, "")
    .replace(/^(tab|fig|alg|eq|app)(le|ure|orithm|uation|endix)?/, "$1");
  const search = Search._performSearch;
  Search._performSearch = (query, ...terms) => {
    const exact = EXACT_MATCHES.filter(([names]) => names.map(plain).includes(plain(query)))
      .map(([, result]) => result);
    // An exact match needs no highlight, and the "E" of "Table E.9" would light up every "e".
    const lit = (localStorage.getItem("sphinx_highlight_terms") ?? "").split(" ");
    localStorage.setItem("sphinx_highlight_terms", lit.filter(w => !exact.length && w.length > 2).join(" "));
    const others = search(query, ...terms)
      .filter(([page, , anchor]) => !exact.some(e => e[0] === page && e[2] === anchor));
    return [...others, ...exact.reverse()];  // Sphinx shows them from the end
  };
}

// Phones hide their scroll bars, so a frame shows where a table or an equation goes on.
function showThatItScrolls(box) {
  const frame = document.createElement("div");
  frame.className = "table-frame";
  box.before(frame);
  frame.append(box);
  const update = () => {
    const wider = box.scrollWidth - box.clientWidth;
    const taller = box.matches(".table-scroll") ? box.scrollHeight - box.clientHeight : 0;
    const ways = [wider > 1 && "sideways", taller > 1 && "down"].filter(Boolean).join(" and ");
    box.style.setProperty("--header", `${box.querySelector("thead")?.getBoundingClientRect().height ?? 0}px`);
    frame.dataset.hint = ways && `Scroll ${ways} for more`;
    frame.classList.toggle("more-right", wider - box.scrollLeft > 1);
    frame.classList.toggle("more-below", taller - box.scrollTop > 1);
  };
  box.addEventListener("scroll", update, { passive: true });
  const observer = new ResizeObserver(() => requestAnimationFrame(update));
  const watch = () => [box, ...box.children].forEach(node => observer.observe(node));
  new MutationObserver(watch).observe(box, { childList: true });  // MathJax typesets later
  watch();
  update();
}

document.addEventListener("DOMContentLoaded", () => {
  if (window.EXACT_MATCHES) putExactMatchesFirst();
  const scrolling = ".table-scroll, article div.math, article .pst-scrollable-table-container";
  document.querySelectorAll(scrolling).forEach(showThatItScrolls);
});
