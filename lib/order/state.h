/* A loader's place as JSON. Every later release must read what this one writes. */
#ifndef STL_ORDER_STATE_H
#define STL_ORDER_STATE_H

#include "order/schedule.h"

int stl_state_write(const struct stl_recipe *recipe, struct stl_cursor cursor, char *json,
                    size_t capacity, stl_error *err);

/* Checks a state against `recipe`, then takes its seed and block sizes. Sets the cursor's lanes
 * only for the block shuffle. */
int stl_state_read(const char *json, struct stl_recipe *recipe, struct stl_cursor *cursor,
                   stl_error *err);

#endif
