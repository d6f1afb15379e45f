// Puts the page together. A section without data is left out.
'use strict';

const TIMELINE_HINT = 'Drag to pan. Zoom with Ctrl and the wheel, a double click, or W and S.';

function addSection(id, title, content, hint = '') {
  if (!content) return;
  const section = el(
    'section',
    el('div.heading', el('h2', title), el('span.muted', hint)),
    el('div.card', content),
  );
  document.querySelector('main').append(Object.assign(section, {id}));
  // In a notebook's frame, a bare fragment would load the notebook's own address.
  const page = location.protocol === 'about:' ? 'about:srcdoc' : '';
  document.getElementById('links').append(Object.assign(el('a', title), {href: `${page}#${id}`}));
}

/** What `build` makes of each side that has the data. `arrange` gets a {title, content} for each. */
function perSide(sides, build, arrange) {
  if (sides.length === 1) return build(sides[0]);
  const parts = sides
    .map((side) => ({title: [sideBadge(side.index), side.label], content: build(side)}))
    .filter(({content}) => content);
  return parts.length > 0 && arrange(parts);
}

const stacked = (parts) => parts.map(({title, content}) => el('div.part', el('h3', title), content));
const inTabs = (parts) => tabs(parts.map(({title, content}) => ({title, build: () => content})));

function buildPage({sides, comparison}) {
  if (comparison) {
    sides.forEach((side, index) => (side.index = index));
    const basis = `Times are ${basisOf(comparison)}.`;
    document.querySelector('main').append(comparisonHeader(comparison, sides));
    addSection('findings', 'Findings', findingList(comparison.findings), `By the time at stake. ${basis}`);
    addSection('work', 'Kinds of work', workChart(comparison, sides), basis);
    addSection('changes', 'Changes', changeTable(comparison, sides), basis);
  } else {
    document.querySelector('main').append(reportHeader(sides[0]));
    addSection('findings', 'Findings', findingList(sides[0].findings), 'By the time at stake.');
  }
  addSection('timeline', 'Timeline', perSide(sides, timelineOf, stacked), TIMELINE_HINT);
  addSection('summaries', 'Summaries', perSide(sides, summariesOf, inTabs), 'Over the whole profile.');
  addSection('roofline', 'Roofline', rooflineOf(sides));
  addSection('utilization', 'Pipes and memory', perSide(sides, utilizationOf, stacked));
  addSection('counters', 'Counters', perSide(sides, countersOf, inTabs));
  addSection(
    'source',
    'Source',
    perSide(sides, sourceOf, inTabs),
    'Lines and instructions have their share of the function.',
  );
  addSection('graph', 'Fused graph', perSide(sides, graphOf, inTabs), 'Times are of one launch.');
  addSection('inferences', 'Inferences', inferenceChart(sides));
}

buildPage(JSON.parse(document.getElementById('data').textContent));
