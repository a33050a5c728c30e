const PAGE = 40; // groups
const [form, main, more] = ["form", "main", "button"].map((name) => document.querySelector(name));
const pictures = document.getElementById("pictures").textContent.split(" ");
const groups = [...document.querySelectorAll("template.group")].map((template) => {
  const [heading, ...rollouts] = template.content.children;
  return { heading, rollouts, step: Number(template.dataset.step) };
});
const total = groups.reduce((sum, group) => sum + group.rollouts.length, 0);
let waiting = [];

function open(details) {
  const template = details.querySelector("template");
  if (!template) return;
  for (const image of template.content.querySelectorAll("img")) image.src = pictures[image.dataset.picture];
  template.replaceWith(template.content);
}

function showMore() {
  for (const { heading, rollouts } of waiting.splice(0, PAGE)) {
    const article = document.createElement("article");
    article.append(...[heading, ...rollouts].map((it) => it.cloneNode(true)));
    main.append(article);
  }
  more.hidden = !waiting.length;
}

function filter() {
  const { kind, first, last, words } = Object.fromEntries(new FormData(form));
  const says = (element) => element.textContent.toLowerCase().includes(words.trim().toLowerCase());
  const wanted = (heading, rollout) =>
    (!kind || rollout.dataset.kinds.split(" ").includes(kind)) &&
    (!words || says(heading) || says(rollout.querySelector("template").content));
  waiting = groups
    .filter(({ step }) => (!first || step >= Number(first)) && (!last || step <= Number(last)))
    .map(({ heading, rollouts }) => ({ heading, rollouts: rollouts.filter((it) => wanted(heading, it)) }))
    .filter(({ rollouts }) => rollouts.length);
  form.querySelector("output").value = `${waiting.reduce((sum, it) => sum + it.rollouts.length, 0)} of ${total}`;
  main.replaceChildren();
  showMore();
  const top = main.querySelector("details");
  if (top) {
    open(top);
    top.open = true;
  }
}

main.addEventListener("toggle", (event) => open(event.target), true);
main.addEventListener("click", (event) => event.target.closest(".frames figure")?.classList.toggle("large"));
more.addEventListener("click", showMore);
form.addEventListener("input", filter);
form.addEventListener("submit", (event) => event.preventDefault());
filter();
