// Does in Chromium what each line of stdin says, and answers with a line.
const { createInterface } = require("node:readline");

async function main(playwright, executablePath) {
  const { chromium } = require(playwright);
  const browser = await chromium.launch({ executablePath, args: ["--disable-gpu"] });
  const page = await browser.newPage({ viewport: { width: 1180, height: 600 } });
  page.setDefaultTimeout(90_000);
  for await (const line of createInterface({ input: process.stdin })) {
    const { on, method, args } = JSON.parse(line);
    const target = { page, keyboard: page.keyboard }[on] ?? page.locator(on);
    try {
      const value = await target[method](...args);
      console.log(JSON.stringify({ value: method === "goto" || method === "screenshot" ? null : value }));
    } catch (error) {
      console.log(JSON.stringify({ error: `${error.message}\n${await page.innerText("body")}` }));
    }
  }
  await browser.close();
}

main(...process.argv.slice(2));
