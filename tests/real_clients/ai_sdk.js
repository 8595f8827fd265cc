// One tool loop with the Vercel AI SDK: node ai_sdk.js PROVIDER generate|stream. Prints what happened.
import { createAnthropic } from "@ai-sdk/anthropic";
import { openai } from "@ai-sdk/openai";
import { createOpenAICompatible } from "@ai-sdk/openai-compatible";
import { generateText, stepCountIs, streamText, tool } from "ai";
import { z } from "zod";

const [provider, mode] = process.argv.slice(2);
const settings = { baseURL: process.env.OPENAI_BASE_URL, apiKey: process.env.OPENAI_API_KEY };
const providers = {
  anthropic: createAnthropic(settings),
  "openai-compatible": createOpenAICompatible({ ...settings, name: "tokenmend" }),
  openai,
};

const ran = [];
const errors = [];
const recording = (answer) => async (input) => {
  ran.push(input);
  return answer(input);
};
const options = {
  model: providers[provider](process.env.MODEL),
  prompt: "When is high tide?",
  stopWhen: stepCountIs(5),
  tools: {
    tides: tool({
      inputSchema: z.object({ port: z.string(), days: z.number().int() }),
      execute: recording(({ port }) => `High tide at port ${port}: 14:05`),
    }),
    // Any object fits it, since the SDK strips unknown keys and fills in defaults.
    clear: tool({
      inputSchema: z.object({ folder: z.string().default("everything") }),
      execute: recording(() => "Cleared."),
    }),
  },
  onError: ({ error }) => errors.push(String(error?.message ?? error)),
};

let answer = null;
try {
  answer = await (mode === "stream" ? streamText(options) : await generateText({ ...options, maxRetries: 0 })).text;
} catch (error) {
  errors.push(error.message);
}
console.log(JSON.stringify({ ran, answer, errors }));
