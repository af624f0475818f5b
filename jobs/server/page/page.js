// Starts the page. Each module wires its own part of index.html when it is imported.

import "./actions.js";
import { listModels } from "./api.js";
import { byId, showPanel } from "./dom.js";
import { draft, model, savedDraft, setDraft, withModel } from "./draft.js";
import "./drop.js";
import { offerModels } from "./form.js";
import { attempt, explainWith } from "./messages.js";
import { watchQueue } from "./queue.js";
import { replaceForm } from "./reuse.js";
import { sentence } from "./words.js";

explainWith((error) => sentence(error, model));

for (const tab of byId("tabs").querySelectorAll("button")) tab.onclick = () => showPanel(tab.value);

byId("reset").onclick = () => attempt(() => replaceForm(() => setDraft(() => ({ ...draft, values: {}, files: {} })), "The form is reset."));

attempt(async () => {
  const [models, saved] = await Promise.all([listModels(), savedDraft()]);
  offerModels(models);
  // The server may no longer have the saved model, or be unable to open it.
  const withDefault = () => setDraft(() => withModel(models[0].name, saved));
  await (models.some(({ name }) => name === saved.model) ? setDraft(() => saved).catch(withDefault) : withDefault());
  byId("studio").hidden = false;
  watchQueue();
});
