/* The functions of activations that need only an exponential, with no branch and few registers. */

/* Near zero the closed forms cancel, so tanh and erf use their series there. */
HELPER vec vtanh(vec x) {
    vec q = x * x, series = (((q * (62.0f / 2835) - 17.0f / 315) * q + 2.0f / 15) * q - 1.0f / 3) * q * x + x;
    return choose(q < 0.09f, series, 1.0f - 2.0f / (vexp_bounded(x + x) + 1.0f));
}

/* 1 - erf(x) for x >= 0. The polynomial is a minimax fit, whose relative error is below 4 (1 + 4 x^2) / 10^8. */
HELPER vec verfc(vec x) {
    vec t = 1.0f / (x * 0.36f + 1.0f), high = ((t * -0.166313719f + 0.575397696f) * t - 0.374652623f) * t + 0.445288395f;
    vec tail = (((high * t + 0.0997696937f) * t + 0.218479074f) * t + 0.202031462f) * t;
    return tail * vexp_bounded(-x * x);
}
