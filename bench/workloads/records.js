// Generated-code load: a JIT compiler, garbage collection and helper threads.
let seed = 1;
let total = 0;
const next = () => (seed = (Math.imul(seed, 1103515245) + 12345) >>> 1);
for (let round = 0; round < 14; round++) {
  const rows = Array.from({ length: 30000 }, (_, id) => ({ id, key: `k${next() % 5000}`, value: next() % 1000 }));
  const sums = new Map();
  for (const row of JSON.parse(JSON.stringify(rows))) sums.set(row.key, (sums.get(row.key) || 0) + row.value);
  rows.sort((a, b) => a.value - b.value || a.id - b.id);
  total += sums.size + rows[100].id + rows.filter((row) => /1\d7/.test(row.key)).length;
}
console.log(total);
