"""Operations that hardware lacks, in the kernel language. The modules are small, since each is parsed on first use."""
