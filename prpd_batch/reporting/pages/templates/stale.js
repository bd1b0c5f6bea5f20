// A page that has not changed is not written again, so the latest report's date comes beside it.
const date = document.getElementById("date");
const made = new Date(window.reportDate ?? date.dateTime);
date.textContent = `${made.toISOString().slice(0, 16).replace("T", " ")} UTC`;

// A report that has stopped being made must not pass for a quiet fleet.
const stale = document.getElementById("stale");
const hours = (Date.now() - made) / 3.6e6;
stale.textContent = `This report is ${Math.round(hours / 24)} days old. Check that the nightly run still works.`;
stale.hidden = hours < 36;
