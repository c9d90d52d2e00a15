// Filters the errors, which are already in the page. It inserts no HTML.
const PREVIEW_COUNT = 6;
const filters = document.getElementById("filters");

function matchesFilters(error) {
  const query = filters.elements.query.value.trim().toLowerCase();
  const groupIndices = error.dataset.groups.split(",");
  return (
    error.textContent.toLowerCase().includes(query) &&
    [...filters.querySelectorAll("[name=group]")].every(
      (select, index) => select.value === "" || select.value === groupIndices[index],
    )
  );
}

function applyFilters() {
  const { classIndex, kind } = filters.elements;
  const isFiltered = [...filters.elements].some((element) => element.value);
  let matchCount = 0;
  for (const section of document.querySelectorAll(".class-errors")) {
    const isSelected = ["", section.dataset.classIndex].includes(classIndex.value);
    for (const list of section.querySelectorAll(".error-list")) {
      const errors = [...list.querySelectorAll(".error")];
      const isIncluded = isSelected && ["", list.dataset.kind].includes(kind.value);
      const matches = isIncluded ? errors.filter(matchesFilters) : [];
      const isExpanded = classIndex.value || list.classList.contains("expanded");
      const visibleErrors = isExpanded ? matches : matches.slice(0, PREVIEW_COUNT);
      for (const error of errors) error.hidden = !visibleErrors.includes(error);
      const button = list.querySelector("button");
      button.hidden = visibleErrors.length === matches.length;
      button.textContent = `Show ${matches.length - visibleErrors.length} more`;
      list.hidden = isFiltered && !matches.length;
      matchCount += matches.length;
    }
    section.hidden = !section.querySelector(".error-list:not([hidden])");
  }
  document.getElementById("match-count").textContent = `${matchCount.toLocaleString("en")} matching`;
}

filters.addEventListener("input", applyFilters);
filters.addEventListener("submit", (event) => event.preventDefault());
document.addEventListener("click", ({ target }) => {
  if (target.matches(".error-list button")) {
    target.closest(".error-list").classList.add("expanded");
    applyFilters();
  } else if (target.matches(".error img")) {
    target.closest(".error").classList.toggle("enlarged");
  } else if (target.matches("a[data-class-index]")) {
    filters.reset();
    filters.elements.classIndex.value = target.dataset.classIndex;
    applyFilters();
  }
});
filters.hidden = false;
applyFilters();
