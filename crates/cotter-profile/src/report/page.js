// Draws the profile in the element `data`. Names reach the page only as text nodes.
'use strict';

/**
 * @typedef {{file: number, number: number}} Line
 * @typedef {{name: string, image: number, calls: number, self: number[], inclusive: number[]}} Func
 * @typedef {{caller: ?number, line: ?Line, callee: number, count: number, costs: number[]}} Call
 * @typedef {{parent: ?number, function: ?number, calls: number, costs: number[]}} Context
 * @type {{events: string[], settings: string, totals: number[], event: number, cold: string,
 *   images: {path: string, is_program: boolean}[], files: string[], sources: (?string)[],
 *   functions: Func[], calls: Call[], contexts: Context[],
 *   places: {function: number, line: ?Line, costs: number[]}[]}}
 */
const data = JSON.parse(part('data').textContent || '');
const MAX_ROWS = 500;
const FRAME_HEIGHT = 18;
const NARROWEST_FRAME = 0.001;
const LINES_AROUND = 3;
const ROOT = data.contexts.length;
const state = { zoom: ROOT, selected: 0, column: 0, descending: true, query: '' };

const parents = data.contexts.map(({ parent }) => parent === null ? ROOT : parent);
/** @type {number[][]} */
const children = Array.from({ length: ROOT + 1 }, () => []);
parents.forEach((parent, index) => children[parent].push(index));
/** @type {number[]} */
let widths = [];

/** @param {string} id */
function part(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/** @param {string} tag @param {(Node | string)[]} contents */
function make(tag, contents) {
  const element = document.createElement(tag);
  contents.forEach((content) => element.append(content));
  return element;
}

/** @param {HTMLElement} element @param {() => void} action */
function actOn(element, action) {
  element.tabIndex = 0;
  element.onclick = action;
  element.onkeydown = (key) => key.key === 'Enter' ? action() : undefined;
  return element;
}

const grouped = (/** @type {number} */ count) => count.toLocaleString('en-US');
const share = (/** @type {number} */ count) =>
  `${(100 * count / (data.totals[data.event] || 1)).toFixed(2)}%`;
const imageName = (/** @type {number} */ image) => data.images[image].path.replace(/.*\//, '');
const matches = (/** @type {Func} */ it) =>
  `${it.name} ${imageName(it.image)}`.toLowerCase().includes(state.query);

/** @param {string[]} headings @param {HTMLElement[]} rows */
function table(headings, rows) {
  return make('table', [make('tr', headings.map((it) => make('th', [it]))), ...rows]);
}

/** @param {string[]} cells @param {number} index */
function functionRow(cells, index) {
  const { name, image } = data.functions[index];
  const label = make('td', [`${name} `, make('small', [imageName(image)])]);
  label.title = name;
  const row = make('tr', [...cells.map((it) => make('td', [it])), label]);
  row.classList.toggle('selected', index === state.selected);
  return actOn(row, () => select(index));
}

/** @param {number} index @param {number} depth @param {number} left @param {number} width */
function frame(index, depth, left, width) {
  const id = index === ROOT ? null : data.contexts[index].function;
  const it = id === null ? null : data.functions[id];
  const name = it ? it.name : (index === ROOT ? 'all' : data.cold);
  const box = make('div', [name]);
  const calls = it ? `, ${grouped(data.contexts[index].calls)} calls` : '';
  box.title = `${name}\n${grouped(widths[index])} (${share(widths[index])})${calls}`;
  const hue = it && data.images[it.image].is_program ? 18 : 185;
  const background = it ? `hsl(${hue + (id || 0) * 7 % 30} 75% 72%)` : '#ccc';
  const top = `${depth * FRAME_HEIGHT}px`;
  Object.assign(box.style, { left: `${100 * left}%`, width: `${100 * width}%`, top, background });
  box.classList.toggle('match', Boolean(state.query && it && matches(it)));
  box.onclick = () => {
    state.zoom = index;
    drawFlame();
    select(id === null ? state.selected : id);
  };
  return box;
}

function drawFlame() {
  const callers = [];
  for (let index = state.zoom; index !== ROOT; callers.unshift(index)) {
    index = parents[index];
  }
  const boxes = document.createDocumentFragment();
  callers.forEach((index, depth) => boxes.append(frame(index, depth, 0, 1)));
  const whole = widths[state.zoom] || 1;
  const queue = [[state.zoom, callers.length, 0]];
  for (const [index, depth, left] of queue) {
    boxes.append(frame(index, depth, left, widths[index] / whole));
    let next = left;
    for (const child of children[index].filter((it) => widths[it] / whole >= NARROWEST_FRAME)) {
      queue.push([child, depth + 1, next]);
      next += widths[child] / whole;
    }
  }
  part('flame').replaceChildren(boxes);
  part('flame').style.height = `${(queue[queue.length - 1][1] + 1) * FRAME_HEIGHT}px`;
}

function drawFunctions() {
  /** @param {number} index */
  const values = (index) => {
    const { self, inclusive, calls, name } = data.functions[index];
    const [own, all] = [self[data.event], inclusive[data.event]];
    return /** @type {const} */ ([own, own, all, all, calls, name]);
  };
  const found = [...data.functions.keys()].filter((it) => matches(data.functions[it]));
  found.sort((a, b) => {
    const [first, second] = [values(a)[state.column], values(b)[state.column]];
    return (Number(first > second) - Number(first < second)) * (state.descending ? -1 : 1);
  });
  const rows = found.slice(0, MAX_ROWS).map((index) => {
    const [own, , all, , calls] = values(index);
    return functionRow([grouped(own), share(own), grouped(all), share(all), grouped(calls)], index);
  });
  const list = table(['Self', '%', 'Inclusive', '%', 'Calls', 'Function'], rows);
  list.querySelectorAll('th').forEach((heading, column, all) => {
    if (column === state.column) {
      heading.setAttribute('aria-sort', state.descending ? 'descending' : 'ascending');
    }
    actOn(heading, () => {
      state.descending = column === state.column ? !state.descending : column < all.length - 1;
      state.column = column;
      drawFunctions();
    });
  });
  part('shown').textContent = `${rows.length} of ${grouped(data.functions.length)}`;
  part('functions').replaceChildren(list);
  return found;
}

/** @param {string} heading @param {'caller' | 'callee'} own @param {'caller' | 'callee'} other */
function neighbours(heading, own, other) {
  /** @type {Map<number, number[]>} */
  const sums = new Map();
  for (const call of data.calls) {
    const index = call[other];
    if (call[own] === state.selected && index !== null) {
      const [cost, count] = sums.get(index) || [0, 0];
      sums.set(index, [cost + call.costs[data.event], count + call.count]);
    }
  }
  const rows = [...sums].sort((a, b) => b[1][0] - a[1][0]).map(([index, [cost, count]]) =>
    functionRow([grouped(cost), share(cost), grouped(count)], index));
  const list = table(['Inclusive', '%', 'Calls', 'Function'], rows);
  list.id = `${other}s`;
  return rows.length ? [make('h3', [heading]), list] : [];
}

function annotatedSource() {
  /** @type {Map<number, Map<number, number[]>>} */
  const files = new Map();
  /** @param {?Line} line @param {number} column @param {number[]} costs */
  const add = (line, column, costs) => {
    if (!line) return;
    const lines = files.get(line.file) || new Map();
    const sums = lines.get(line.number) || [0, 0];
    sums[column] += costs[data.event];
    files.set(line.file, lines.set(line.number, sums));
  };
  data.places.forEach((it) => it.function === state.selected && add(it.line, 0, it.costs));
  data.calls.forEach((it) => it.caller === state.selected && add(it.line, 1, it.costs));
  if (!files.size) return [make('p', ['It has no source lines. Compile with -g to get them.'])];
  const whole = data.functions[state.selected].inclusive[data.event] || 1;
  return [...files].flatMap(([file, lines]) => {
    const text = (data.sources[file] || '').split(/\r?\n/);
    const shown = new Set(lines.keys());
    for (const line of lines.keys()) {
      const last = Math.min(text.length, line + LINES_AROUND);
      for (let near = Math.max(1, line - LINES_AROUND); near <= last; near++) shown.add(near);
    }
    const rows = [...shown].sort((a, b) => a - b).map((line) => {
      const [own, called] = lines.get(line) || [0, 0];
      const cells = [own ? grouped(own) : '', called ? grouped(called) : '', `${line}`];
      const row = make('tr', [...cells, text[line - 1] || ''].map((it) => make('td', [it])));
      const heat = Math.min(60, 60 * Math.sqrt((own + called) / whole));
      row.style.background = `color-mix(in srgb, var(--mark) ${heat}%, transparent)`;
      if (!shown.has(line - 1)) row.style.borderTop = '1px solid var(--rule)';
      return row;
    });
    const list = table(['Self', 'In calls', 'Line', data.sources[file] ? 'Source' : 'File not found'], rows);
    list.className = 'source';
    return [make('h3', [data.files[file]]), list];
  });
}

/** @param {number} index */
function select(index) {
  state.selected = index;
  drawFunctions();
  if (!data.functions[index]) return;
  part('name').textContent = data.functions[index].name;
  part('details').replaceChildren(...neighbours('Callers', 'callee', 'caller'),
    ...neighbours('Callees', 'caller', 'callee'), ...annotatedSource());
}

function drawAll() {
  widths = [...data.contexts.map((it) => it.costs[data.event]), 0];
  for (let index = ROOT - 1; index >= 0; index--) {
    widths[parents[index]] += widths[index];
  }
  children.forEach((it) => it.sort((a, b) => widths[b] - widths[a]));
  const total = `${grouped(data.totals[data.event])} ${data.events[data.event]}`;
  part('total').textContent = `${total} ${data.settings}`;
  drawFlame();
  select(drawFunctions()[0]);
}

const programs = [...data.images.keys()].filter((it) => data.images[it].is_program);
document.title = part('title').textContent = programs.map(imageName).join(', ') || 'Profile';
const events = /** @type {HTMLSelectElement} */ (part('event'));
events.append(...data.events.map((it) => make('option', [it])));
events.selectedIndex = data.event;
events.hidden = data.events.length === 1;
events.onchange = () => {
  data.event = events.selectedIndex;
  drawAll();
};
const search = /** @type {HTMLInputElement} */ (part('search'));
search.oninput = () => {
  state.query = search.value.toLowerCase();
  drawFlame();
  drawFunctions();
};
drawAll();
