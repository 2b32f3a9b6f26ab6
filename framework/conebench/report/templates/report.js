/** Decode the tables and export files that page.py embeds as gzipped JSON in base64. */
async function decodePageData() {
  const encoded = document.getElementById("page-data").textContent;
  const bytes = Uint8Array.from(atob(encoded), (character) => character.charCodeAt(0));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

const pageData = decodePageData();
const explorerMenus = document.getElementById("explorer-menus");

async function downloadTable(button) {
  const file = (await pageData).files[button.parentElement.dataset.table];
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob([file[button.dataset.format]]));
  link.download = `${file.name}.${button.dataset.format}`;
  link.click();
}

function handleClick(event) {
  const { target } = event;
  if (target.matches("button[data-format]")) {
    downloadTable(target);
  } else if (target.matches("a[href^='#']")) {
    // Navigation to an anchor does not work in MLflow's preview.
    event.preventDefault();
    document.getElementById(target.getAttribute("href").slice(1)).scrollIntoView();
  }
}

/** Pause the other players. Within one example, continue from their position, so that systems can be compared. */
function switchPlayer({ target }) {
  for (const other of document.querySelectorAll("audio")) {
    if (other === target || other.paused) continue;
    other.pause();
    if (other.closest(".clips") === target.closest(".clips")) target.currentTime = other.currentTime;
  }
}

/** Display the table that the menus select. explorer.py defines the keys. */
async function showSelectedTable() {
  const [metricIndex, quantity, ...labelValues] = [...explorerMenus.querySelectorAll("select")].map((menu) => menu.value);
  const labelIndices = [...new Set(labelValues)].filter(Boolean).sort((a, b) => a - b).join("-");
  const table = (await pageData).views[`${metricIndex} ${quantity} ${labelIndices}`];
  document.getElementById("view").innerHTML = table ?? "<p>That table is empty, or too large for this page.</p>";
}

document.addEventListener("click", handleClick);
// The play event does not bubble.
document.addEventListener("play", switchPlayer, { capture: true });
if (explorerMenus) {
  explorerMenus.hidden = false;
  explorerMenus.addEventListener("change", showSelectedTable);
  showSelectedTable();
}
