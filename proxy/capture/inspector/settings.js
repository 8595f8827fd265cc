// What discovery found, and the settings as they are now.

import { $, el, fold, get, none, prose, section } from "./parts.js";

const STALE_SECS = 3; // a worker that knows the engine says so twice a second

const drawn = {};

export async function refreshSettings() {
  const { version, settings, detected, detected_secs_ago: age } = await (await get("api/settings")).json();
  $("version").textContent = version;
  draw("detected", [detected, age > STALE_SECS], ([models, isStale]) => findings(models, isStale));
  draw("flags", settings, flags);
}

// Only on a change, so that a selection or an open fold stays.
function draw(id, data, build) {
  const state = JSON.stringify(data);
  if (drawn[id] !== state) $(id).replaceChildren(el("div", "", build(data)));
  drawn[id] = state;
}

const line = (name, value, help) => el("tr", "", el("th", "", name), el("td", "text", value), el("td", "quiet", help));

function findings(models, isStale) {
  if (!models.length) return section("Detected", null, el("p", "notice", "The engine has not been found yet."));
  return models.map((found) => {
    const { reasons } = found;
    const parsers = [found.splits_reasoning && "reasoning", found.parses_calls && "calls"].filter(Boolean).join(", ");
    const learnedFromRefusals = "Learned from the engine's refusals.";
    const lines = [
      line("model", found.model ?? none("not listed"), ""),
      line("engine", found.engine, reasons.engine),
      line("profile", found.profile, reasons.profile),
      line("engine's parsers", parsers || none("off"), reasons.parsers),
      line("model folder", found.model_dir ?? none(), reasons.model_dir),
      found.eos_ids.length > 0 && line("EOS ids", found.eos_ids.join(", "), ""),
      found.refused_fields.length > 0 && line("refused fields", found.refused_fields.join(", "), learnedFromRefusals),
      found.unreadable_media.length > 0 && line("media it cannot take", found.unreadable_media.join(", "), ""),
    ];
    const learned = () => el("pre", "text", JSON.stringify(found.learned, null, 2));
    return section(
      "Detected",
      null,
      isStale && el("p", "notice", "The engine is away. This is what was found last."),
      found.warnings.map((warning) => el("p", "notice", warning)),
      el("table", "", lines),
      found.learned && el("div", "folds", fold("The profile that was learned", learned)),
    );
  });
}

function flags(settings) {
  const flag = ({ flag: name, value, changed, help }) => {
    const text = [value ?? []].flat().join(", ");
    return line(name, text ? el("span", changed ? "added" : "", text) : none("unset"), prose(help));
  };
  const groups = [...new Set(settings.map((each) => each.group))];
  const note = el("span", "quiet", "Values that differ from the default are green. Keys are hidden.");
  return groups.map((name, at) => section(name, at === 0 && note, el("table", "", settings.filter((each) => each.group === name).map(flag))));
}
