// The HTML report of a simulation in Chromium, which must be on the path.
// SNUGFIT names the binary. With SCREENSHOTS naming a folder, each test saves a screenshot there.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { mkdtempSync, rmSync, statSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { after, test } from "node:test";
import { chromium } from "playwright-core";

const SNUGFIT = process.env.SNUGFIT ?? new URL("../../target/debug/snugfit", import.meta.url).pathname;
const TIMEOUT_MS = 240_000;
const MARKUP = "</template></script><script>window.ran = 1</script><img src=x onerror='window.ran = 1'>";

const browser = await chromium.launch({
  executablePath: execFileSync("sh", ["-c", "command -v chromium"], { encoding: "utf8" }).trim(),
  args: ["--disable-gpu", "--disable-quic"],
});
after(() => browser.close());

/**
 * Simulates a task table, and opens its report.
 * @param {import("node:test").TestContext} t
 * @param {string[]} table
 * @param {import("playwright-core").BrowserContextOptions} [options]
 */
async function open(t, table, options = {}) {
  const folder = mkdtempSync(join(tmpdir(), "snugfit-report-"));
  const file = join(folder, "report.html");
  writeFileSync(join(folder, "tasks.csv"), `${table.join("\n")}\n`);
  const env = { ...process.env, XDG_CACHE_HOME: folder };
  execFileSync(SNUGFIT, ["simulate", "tasks.csv", "--html", file], { cwd: folder, env, stdio: "pipe" });

  const context = await browser.newContext(options);
  const page = await context.newPage();
  page.setDefaultTimeout(TIMEOUT_MS);
  /** @type {string[]} */
  const faults = [];
  page.on("pageerror", (error) => faults.push(error.message));
  page.on("console", (line) => faults.push(line.text()));
  page.on("request", (request) => request.url().endsWith(file) || faults.push(`asked for ${request.url()}`));
  t.after(async () => {
    if (process.env.SCREENSHOTS) {
      await page.screenshot({ path: join(process.env.SCREENSHOTS, `${t.name.slice(0, 12)}.png`), fullPage: true });
    }
    await context.close();
    rmSync(folder, { recursive: true });
    assert.deepEqual(faults, []);
  });
  await page.goto(`file://${file}`);

  /** @param {string} section @param {string} heading */
  async function column(section, heading) {
    const position = (await page.locator(`${section} th`).allTextContents()).indexOf(heading);
    return page.locator(`${section} td:nth-child(${position + 1})`).allTextContents();
  }
  /** @param {string} text */
  async function find(text) {
    await page.locator("#tasks input").fill(text);
    return column("#tasks", "TASK");
  }
  return { page, column, find, status: () => page.locator("#tasks [role=status]").textContent(), file };
}

const TWO_KINDS = ["name,count,cpus,memory,duration", "wide,4,16,16GiB,1h", "deep,4,4,480GiB,2h"];

test("kinds are ranked by dollars, and a task is found by name", async (t) => {
  const { page, column, find, status } = await open(t, TWO_KINDS);
  assert.deepEqual(await column("#kinds", "KIND"), ["deep", "wide"]);
  const [deep, wide] = (await column("#kinds", "COST")).map((cost) => Number(cost.slice(1)));
  const bill = Number((await page.locator(".figure").first().textContent()).slice(1));
  assert.ok(deep > 5 * wide && Math.abs(deep + wide - bill) < 0.011, `${deep} and ${wide} of ${bill}`);

  assert.deepEqual(await find("no such task"), []);
  assert.equal(await status(), "No task matches.");
  assert.equal((await find("")).length, 8);
  const names = await find(" WIDE");
  assert.equal(names.length, 4);
  assert.deepEqual(await find(names[2]), [names[2]]);
  assert.deepEqual(await column("#tasks", "ASKED"), ["16 cpus, 16 GiB"]);
  assert.match((await column("#tasks", "COST"))[0], /^\$\d/);
  const marked = await page.locator(".searched rect.found title").allTextContents();
  assert.deepEqual(
    marked.map((details) => details.split("\n")[0]),
    [names[2]],
  );
});

test("without scripts the dearest tasks are still listed", async (t) => {
  const { page, column } = await open(t, TWO_KINDS, { javaScriptEnabled: false });
  assert.equal((await column("#tasks", "KIND")).join(), "deep,deep,deep,deep,wide,wide,wide,wide");
  assert.equal(await page.locator("#tasks input").isVisible(), false);
});

test("no label of the axis repeats or overlaps at any zoom, even on a phone", async (t) => {
  const { page } = await open(t, ["name,duration", "long,26h"], { viewport: { width: 390, height: 800 } });
  for (const zoom of [1, 4, 16]) {
    await page.getByLabel(`${zoom}×`, { exact: true }).check();
    const labels = await page.locator(".timeline .ticks text:visible").evaluateAll((all) =>
      all.map((label) => {
        const { left, right } = label.getBoundingClientRect();
        return { text: label.textContent, left, right };
      }),
    );
    assert.ok(labels.length > 3 * zoom, `${labels.length} labels at ${zoom}×`);
    assert.equal(new Set(labels.map((label) => label.text)).size, labels.length);
    assert.ok(labels.slice(1).every((label, index) => labels[index].right < label.left));
  }
  assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), 390);
});

test("markup in a name stays text", async (t) => {
  const { page, find } = await open(t, ["name,duration", `"${MARKUP}",5m`, '"a\tb & <b id=bold>",1m', "a,1m"]);
  assert.deepEqual(await find("<img src"), [MARKUP]);
  assert.deepEqual(await find("& <b"), ["a\\tb & <b id=bold>"]);
  assert.equal((await find("a"))[0], "a");
  assert.equal(await page.locator("img, #bold").count(), 0);
  assert.equal(await page.locator("script").count(), 1);
  assert.equal(await page.evaluate(() => window.ran), undefined);
});

test("any of 100,000 tasks is found, in a page of a modest size", async (t) => {
  const rows = Array.from({ length: 100_000 }, (_, number) => {
    const [duration, cpus, memory] = [600 + (number % 97), 0.5 + (number % 41) / 100, 900 + (number % 499)];
    return `step${number % 4} (sample_${number}),1,2GiB,${duration},${cpus},${memory}MiB`;
  });
  const header = "name,cpus,memory,duration,cpus_used,memory_used";
  const { page, column, find, status, file } = await open(t, [header, ...rows]);
  assert.ok(statSync(file).size < 20e6, `${statSync(file).size} bytes`);
  assert.equal(await status(), "100,000 tasks, the dearest first.");
  assert.equal(await page.locator("#tasks tbody tr").count(), 25);
  assert.deepEqual(await find("sample_99999"), ["step3 (sample_99999)"]);
  assert.deepEqual(await column("#tasks", "ASKED"), ["1 cpu, 2 GiB"]);
  assert.equal((await find("step1")).length, 25);
  assert.match(await status(), /^25,000 tasks match/);
  await page.locator("#tasks button").click();
  assert.equal(new Set(await column("#tasks", "TASK")).size, 125);
});
