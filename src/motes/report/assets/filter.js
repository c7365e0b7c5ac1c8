// The class filter. Parts with data-class show for their own class or for all, and those with data-only for one choice.

document.getElementById("class")?.addEventListener("change", ({ target: { value } }) => {
  // Filtering changes the height of what is above, which must not move what the reader is looking at.
  const anchor = [...document.querySelectorAll("section")].find((each) => each.getBoundingClientRect().bottom > 120);
  const before = anchor.getBoundingClientRect().top;
  for (const part of document.querySelectorAll("[data-class]")) {
    part.hidden = value !== "-1" && part.dataset.class !== value;
    if (part.dataset.class === value && part.matches("details")) part.open = true;
  }
  for (const part of document.querySelectorAll("[data-only]")) part.hidden = part.dataset.only !== value;
  for (const note of document.querySelectorAll(".unfiltered")) note.hidden = value === "-1";
  scrollBy(0, anchor.getBoundingClientRect().top - before);
});
