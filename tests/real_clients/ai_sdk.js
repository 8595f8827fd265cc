// One tool loop with the Vercel AI SDK: node ai_sdk.js PROVIDER generate|stream URL. Prints what happened.
import { createAnthropic } from "@ai-sdk/anthropic";
import { createOpenAI } from "@ai-sdk/openai";
import { createOpenAICompatible } from "@ai-sdk/openai-compatible";
import { generateText, stepCountIs, streamText, tool } from "ai";
import { z } from "zod";

const [provider, mode, url] = process.argv.slice(2);
const settings = { baseURL: `${url}/v1`, apiKey: "unused" };
const models = {
  anthropic: () => createAnthropic(settings)("kimi"),
  "openai-compatible": () => createOpenAICompatible({ ...settings, name: "tokenmend", includeUsage: true })("kimi"),
  openai: () => createOpenAI(settings).responses("kimi"),
};

const ran = [];
const options = {
  model: models[provider](),
  prompt: "When is high tide?",
  maxRetries: 0,
  maxOutputTokens: 4096,
  stopWhen: stepCountIs(5),
  providerOptions: {
    anthropic: { thinking: { type: "enabled", budgetTokens: 1024 } },
    openai: { store: false, include: ["reasoning.encrypted_content"] },
  },
  tools: {
    tides: tool({
      inputSchema: z.object({ port: z.string(), days: z.number().int() }),
      execute: async (input) => {
        ran.push(input);
        return `High tide at port ${input.port}: 14:05`;
      },
    }),
  },
  onError: ({ error }) => {
    console.error(error);
    process.exitCode = 1;
  },
};

const result = mode === "stream" ? streamText(options) : await generateText(options);
const steps = await result.steps;
console.log(
  JSON.stringify({
    ran,
    text: await result.text,
    finishes: steps.map((step) => step.finishReason),
    usage: steps.map((step) => [step.usage.inputTokens, step.usage.outputTokens]),
  }),
);
