"""GLSL, compiled to SPIR-V and run through Vulkan."""
