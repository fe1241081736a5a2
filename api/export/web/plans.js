// Chooses, among an export's plans and variants of shaders, the best that this browser can run.

import { compile, subgroupSize, variantOf } from "./device.js";
import { DeviceError } from "./reports.js";

/** Compiles the shaders of some commands. It gives those, their programs by number, and the options that they use. */
async function compileCommands(device, manifest, commands, options, get) {
  const numbers = new Set(commands.filter((command) => command.do === "dispatch").map((command) => command.shader));
  const programs = [];
  const features = new Set();
  await Promise.all(
    [...numbers].map(async (number) => {
      const { needs, file } = variantOf(manifest.shaders[number], options);
      for (const name of needs) features.add(name);
      programs[number] = await compile(device, manifest.shaders[number], file, get);
    }),
  );
  return { commands, programs, features };
}

/** The action's result, or null if the browser refuses something that it claimed to have. */
async function unlessRefused(action) {
  try {
    return await action();
  } catch (error) {
    if (!(error instanceof DeviceError)) throw error;
    console.warn(`Shoal goes without an optional feature, as ${error.message}`);
    return null;
  }
}

/** `findsFault(check, plan)` runs a check that the manifest has, and says whether it failed. */
export async function bestPlan(device, manifest, get, findsFault) {
  const options = new Set();
  const compiled = (commands, chosen) => compileCommands(device, manifest, commands, chosen, get);
  if (navigator.gpu.wgslLanguageFeatures?.has("packed_4x8_integer_dot_product")) options.add("dot");
  const check = device.features.has("shader-f16") && manifest.f16_check;
  const isExact = async () => !(await findsFault(check, await compiled(check.commands, new Set(["f16"]))));
  if (check && (await unlessRefused(isExact))) options.add("f16");

  const isSoftware = device.adapterInfo?.isFallbackAdapter;
  const suits = (plan) => plan.subgroup_size <= subgroupSize(device) && (isSoftware || !plan.for_software);
  const best = manifest.plans?.find(suits);
  const plan = best && (await unlessRefused(() => compiled(best.commands, options)));
  if (plan && best.subgroup_size > 1) plan.features.add("subgroups");
  return plan ?? compiled(manifest.commands, options);
}
