/* Depthwise convolution. The weights are [branch][KH][KW][channel], with rows W_ROW apart. */
#define BEGIN(p, c) START(p, c, USED)
#define WEIGHT(tap, c) READ_W((tap) * W_ROW + (c), USED)
#define COMBINE(sum, value, weight) ((sum) + (value) * (weight))
#define END(sum, oy, ox) (sum)
