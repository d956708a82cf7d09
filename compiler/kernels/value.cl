// The type of a kernel's one reduction, by WHOLES. TYPED names a function of combine.cl for that type.

#if WHOLES
typedef int64 Value;
#define TYPED(name) name##_whole
#else
typedef float Value;
#define TYPED(name) name
#endif
