// The dashboard in Chromium, against a real server. It needs root, bubblewrap and chromium on the path.
// SNUGFIT names the binary. With SCREENSHOTS naming a folder, each test saves a screenshot there.

import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { after, test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { chromium } from "playwright-core";

const SNUGFIT = process.env.SNUGFIT ?? new URL("../../target/debug/snugfit", import.meta.url).pathname;
const TOKEN = "a-token-for-the-browser";
const TIMEOUT_MS = 240_000;
const MARKUP = `<script>window.ran = 1</script><img src=x onerror="window.ran = 1">`;

const browser = await chromium.launch({
  executablePath: execFileSync("sh", ["-c", "command -v chromium"], { encoding: "utf8" }).trim(),
  args: ["--disable-gpu", "--disable-quic"],
});
after(() => browser.close());

async function serve(t, ...options) {
  const state = mkdtempSync(join(tmpdir(), "snugfit-dashboard-"));
  const env = { ...process.env, SNUGFIT_TOKEN: TOKEN, XDG_CACHE_HOME: state };
  let server;
  async function start(address) {
    const serve = ["serve", "--listen", address, "--state-dir", state, ...options];
    server = spawn(SNUGFIT, serve, { env, stdio: "ignore" });
    const deadline = Date.now() + TIMEOUT_MS;
    while (!existsSync(join(state, "url"))) {
      assert.ok(server.exitCode === null && Date.now() < deadline, "the server did not start");
      await sleep(50);
    }
    return readFileSync(join(state, "url"), "utf8").trim();
  }
  const stop = () => server.kill() && once(server, "exit");
  const url = await start("127.0.0.1:0");
  const command = (...words) => execFileSync(SNUGFIT, [...words, "--server", url], { env, stdio: "pipe" });

  const context = await browser.newContext({ httpCredentials: { username: "me", password: TOKEN } });
  const page = await context.newPage();
  page.setDefaultTimeout(TIMEOUT_MS);
  const faults = [];
  page.on("pageerror", (error) => faults.push(error.message));
  page.on("console", (line) => /Content Security Policy/.test(line.text()) && faults.push(line.text()));
  page.on("request", (request) => request.url().startsWith(url) || faults.push(`asked for ${request.url()}`));
  t.after(async () => {
    if (process.env.SCREENSHOTS) {
      await page.screenshot({ path: join(process.env.SCREENSHOTS, `${t.name.slice(0, 12)}.png`), fullPage: true });
    }
    await context.close();
    command("down", "--now");
    await stop();
    rmSync(state, { recursive: true });
    assert.deepEqual(faults, []);
  });

  async function submit(name, script, resources = {}, workflow = "demo") {
    const executors = [{ image: "debian:12", command: ["sh", "-c", script] }];
    const task = { name, executors, resources: { ram_gb: 0.25, disk_gb: 1, ...resources } };
    const reply = await fetch(`${url}/v1/tasks`, {
      method: "POST",
      headers: { authorization: `Bearer ${TOKEN}`, "content-type": "application/json" },
      body: JSON.stringify({ ...task, tags: { workflow_id: workflow } }),
    });
    assert.equal(reply.status, 200);
    return (await reply.json()).id;
  }
  const sees = (place, text) => page.locator(place).filter({ hasText: text }).first().waitFor();
  await page.goto(url);
  return { page, url, submit, command, sees, stop, restart: () => start(new URL(url).host) };
}

test("markup in a task's name, workflow and output stays text", async (t) => {
  const { page, submit, sees } = await serve(t, "--runtime", "host");
  await sees("#tasks", "No task has been submitted");
  await submit("<script>", "true");
  await submit(MARKUP, "printf '<b id=bold>%s</b>' loud; exit 3", {}, MARKUP);
  await sees("#tasks tr", /^<script>demo.*complete/);
  await sees("#tasks tr", /onerror.*failed/);
  await page.getByRole("searchbox").fill("<img src");
  await sees("#tasks .pages", "1 task");
  await page.locator("#tasks").getByRole("link", { name: MARKUP }).click();
  await sees("#story h2", MARKUP);
  await sees("#logs pre", "<b id=bold>loud</b>");
  assert.equal(await page.locator("body script, body img, #bold").count(), 0);
  assert.equal(await page.evaluate(() => window.ran), undefined);
});

test("load, reasons and growth appear as they happen, and outlast a restart", async (t) => {
  const { page, submit, command, sees, stop, restart } = await serve(t, "--runtime", "host");
  const id = await submit("sort reads", "sleep 600");
  await sees("#tasks tr", /sort reads.*running/);
  await sees("#nodes tr", /local.*ready.*1 of /);
  command("disk", "grow", id, "--by", "1GiB");
  await sees("#growth tr", /GiB/);
  await submit("assemble", "true", { ram_gb: 100_000 });
  await sees("#tasks tr", /assemble.*could not run.*memory/);

  await stop();
  await sees("#status", "does not answer");
  await sees("#tasks.stale tr", "sort reads");
  await restart();
  await sees("#status", "Live");
  await page.locator("#tasks").getByRole("link", { name: "assemble" }).click();
  await sees("#story pre", /requested/);
  await page.keyboard.press("Escape");
  await page.locator("dialog").waitFor({ state: "hidden" });
});

test("a task shows what it asked for, had reserved and used", async (t) => {
  const types = join(mkdtempSync(join(tmpdir(), "snugfit-dashboard-")), "nodes.csv");
  t.after(() => rmSync(dirname(types), { recursive: true }));
  writeFileSync(types, "name,vcpus,memory_mib,usable_memory_mib,price_on_demand\nsmall,2,1200,1100,0.5\n");
  const settings = ["--set", "sizing.enabled=true", "--set", "scale.batch_window=0s"];
  const { page, submit, sees } = await serve(t, "--runtime", "host", "--catalog", types, ...settings);
  await submit("measure me", "head -c 40M /dev/zero | tail -n 1 > /dev/null; sleep 1", { ram_gb: 1 });
  await sees("#tasks tr", /measure me.*complete.*[\d.]+ cpus?, \d+ MiB.*\$0\.\d+/);
  await page.locator("#tasks").getByRole("link", { name: "measure me" }).click();
  await sees("#story tbody tr", /^11 cpu, 1 GiB0\.\d+ cpus, \d+ MiB[\d.]+ cpus?, \d+ MiB$/);
});

test("spend is shown, and many tasks are searched, filtered and paged", async (t) => {
  const options = ["--dry-run", "--cloud", "aws", "--max-nodes", "4", "--set", "scale.batch_window=1s"];
  const { page, submit, command, sees } = await serve(t, ...options);
  const big = { cpu_cores: 32, ram_gb: 100, disk_gb: 200 };
  await Promise.all(Array.from({ length: 60 }, (_, index) => submit(`align (${index})`, "true", big, "sarek")));
  await submit("Report", "true");
  await sees("#overview", "dry run");
  await sees("#overview .card", /Spend now\$[1-9].*at most \$10\.00/);
  await sees("#waiting tr", /limit/);
  await sees("#cost tr", /\$/);

  await sees("#tasks .pages", "61 tasks");
  const names = () => page.locator("#tasks td.name a").allTextContents();
  const newest = await names();
  assert.deepEqual([newest.length, newest[0]], [25, "Report"]);
  await page.getByRole("link", { name: "Older" }).click();
  await sees("#tasks .pages a", "Newest");
  assert.deepEqual(
    (await names()).filter((name) => newest.includes(name)),
    [],
  );

  await page.getByRole("searchbox").fill("report");
  await sees("#tasks .pages", /^1 task/);
  await page.reload();
  await sees("#tasks tr", "Report");
  assert.equal(await page.getByRole("searchbox").inputValue(), "report");
  await page.getByLabel("State").selectOption("Complete");
  await sees("#tasks", "No task matches");
  await page.getByRole("link", { name: "Show all" }).click();
  await sees("#tasks .pages", "61 tasks");
  command("pause");
  await sees("#overview .notice", "paused");
});
