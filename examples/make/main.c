#include <stdio.h>

int main(void) { puts("the parts are linked"); }
