/* One step of an optimizer on the rows that some lookups touched. kernels/table_update.h has the
 * arithmetic. */
#include <math.h>

#include "base/error.h"
#include "base/math.h"
#include "base/sized.h"
#include "random.h"
#include "table/lookup_call.h"
#include "table_update.h"

struct update_request {
    struct stl_lookup_request lookups;
    stl_optimizer optimizer;
};

static size_t state_tables_needed(const stl_optimizer *optimizer)
{
    switch (optimizer->kind) {
    case STL_OPTIMIZER_SGD:
        return optimizer->momentum != 0;
    case STL_OPTIMIZER_ADAGRAD:
    case STL_OPTIMIZER_ROWWISE_ADAGRAD:
        return 1;
    default:
        return optimizer->amsgrad ? 3 : 2;
    }
}

static int check_settings(const stl_optimizer *optimizer, stl_error *err)
{
    if (optimizer->kind > STL_OPTIMIZER_SPARSE_ADAM)
        return stl_fail_value(err, "%" PRIu32 " is no stl_optimizer_kind", optimizer->kind);
    if (!optimizer->step)
        return stl_fail_value(err, "an optimizer's steps count from 1");
    for (size_t i = 0; i < STL_COUNT_OF(optimizer->betas); i++)
        if (!(optimizer->betas[i] >= 0 && optimizer->betas[i] < 1))
            return stl_fail_value(err, "betas must be at least 0 and below 1, not %g",
                                  optimizer->betas[i]);
    for (size_t i = state_tables_needed(optimizer); i < STL_MAX_STATE_TABLES; i++)
        if (optimizer->states[i])
            return stl_fail_value(err, "this optimizer keeps %zu state tables, and has more",
                                  state_tables_needed(optimizer));
    return 0;
}

static int check_state(const struct update_request *update, const stl_table *state, stl_error *err)
{
    const struct stl_lookup_call *call = &update->lookups.call;
    const uint64_t elements =
        update->optimizer.kind == STL_OPTIMIZER_ROWWISE_ADAGRAD ? 1 : call->row_elements;
    if (stl_is_trainable(state->dtype) && state->row_elements == elements)
        return 0;
    return stl_fail_value(
        err, "this optimizer's state needs rows of %" PRIu64 " floats, not of %" PRIu64 " %s",
        elements, state->row_elements, stl_dtype_name(state->dtype));
}

/* Works out the factors that depend on the step, as PyTorch's optimizers do. */
static struct stl_update_rule make_rule(const stl_optimizer *optimizer)
{
    const double step = (double)optimizer->step;
    struct stl_update_rule rule = {.kind = optimizer->kind,
                                   .rate = optimizer->learning_rate,
                                   .weight_decay = optimizer->weight_decay,
                                   .shrink = 1,
                                   .epsilon = optimizer->epsilon};
    if (optimizer->stochastic_rounding)
        rule.rounding_key = stl_derive(stl_mix(optimizer->seed), optimizer->step) | 1;
    if (optimizer->kind == STL_OPTIMIZER_SGD) {
        rule.momentum = optimizer->momentum;
        rule.gain = optimizer->step == 1 ? 1 : 1 - optimizer->dampening;
        rule.nesterov = optimizer->nesterov != 0;
        return rule;
    }
    if (optimizer->kind < STL_OPTIMIZER_ADAM) {
        rule.rate /= 1 + (step - 1) * optimizer->learning_rate_decay;
        return rule;
    }
    const double root_of_correction = sqrt(1 - pow(optimizer->betas[1], step));
    rule.kind = STL_OPTIMIZER_ADAM;
    rule.momentum = optimizer->betas[0];
    rule.gain = 1 - optimizer->betas[0];
    rule.beta2 = optimizer->betas[1];
    rule.rate /= 1 - pow(optimizer->betas[0], step);
    rule.root_scale = 1 / root_of_correction;
    if (optimizer->kind == STL_OPTIMIZER_SPARSE_ADAM) { /* which corrects after adding epsilon */
        rule.rate *= root_of_correction;
        rule.root_scale = 1;
    } else if (optimizer->kind == STL_OPTIMIZER_ADAMW) {
        rule.shrink = 1 - optimizer->learning_rate * optimizer->weight_decay;
        rule.weight_decay = 0;
    }
    return rule;
}

static int check(struct stl_request *base, stl_error *err)
{
    struct update_request *update = (struct update_request *)base;
    struct stl_lookup_request *request = &update->lookups;
    if (update->optimizer.stochastic_rounding && stl_dtype_bytes(base->table->dtype) != 2)
        return stl_fail_value(err, "stochastic rounding is for float16 and bfloat16, not %s",
                              stl_dtype_name(base->table->dtype));
    int rc = stl_lookup_check(request, STL_FOR_UPDATE, err);
    for (size_t i = 0; i < base->state_count && rc == 0; i++)
        rc = check_state(update, base->states[i], err);
    for (size_t i = 0; i < request->part_count; i++)
        request->parts[i].sign = update->optimizer.maximize ? -1 : 1;
    request->call.rule = make_rule(&update->optimizer);
    return rc;
}

static int prepare(struct stl_request *base, stl_error *err)
{
    struct stl_lookup_request *request = (struct stl_lookup_request *)base;
    struct stl_lookup_call *call = &request->call;
    if (base->table->lookup_was_not_counted)
        call->counters = (uintptr_t)base->table->words->counters;
    base->table->lookup_was_not_counted = false;
    base->table->updated_since_lookup = true;
    return stl_lookup_reserve(request, call->row_elements * stl_dtype_bytes(call->sum_dtype), err);
}

/* Queues the kernels that sum the gradients of each id. */
static int enqueue_sums(struct stl_lookup_request *request, stl_error *err)
{
    struct stl_lookup_call *call = &request->call;
    const uint64_t items = stl_div_up(call->count, STL_SUM_CHUNK) << call->lane_bits;
    int rc = stl_lookup_launch(request, STL_KERNEL_TABLE_SUM_CHUNKS, items, err);
    for (call->stride = STL_SUM_CHUNK; call->stride < call->count && rc == 0;
         call->stride *= STL_CARRY_FAN_IN)
        rc = stl_lookup_launch(request, STL_KERNEL_TABLE_JOIN_CARRIES, items, err);
    return rc;
}

static int enqueue(struct stl_request *base, stl_error *err)
{
    struct stl_lookup_request *request = (struct stl_lookup_request *)base;
    const struct stl_lookup_call *call = &request->call;
    int rc = stl_lookup_launch_parts(request, STL_KERNEL_TABLE_READ_IDS, err);
    if (rc < 0 || !call->row_elements || (rc = stl_lookup_sort_and_admit(request, err)) < 0 ||
        (rc = enqueue_sums(request, err)) < 0)
        return rc;
    if (call->rule.kind == STL_OPTIMIZER_ROWWISE_ADAGRAD &&
        (rc = stl_lookup_launch(request, STL_KERNEL_TABLE_ACCUMULATE, call->count, err)) < 0)
        return rc;
    return stl_lookup_launch(request, STL_KERNEL_TABLE_UPDATE, call->count << call->lane_bits, err);
}

static const struct stl_table_operation operation = {check, prepare, enqueue, stl_lookup_finish};

int stl_table_update(stl_table *table, const stl_lookup_args *lookups, size_t count,
                     const stl_optimizer *optimizer, void *stream, stl_error *err)
{
    struct update_request update = {
        .lookups = {.request = {.operation = &operation, .table = table, .stream = stream},
                    .lookups = lookups,
                    .part_count = count}};
    int rc = STL_READ_SIZED(stl_optimizer, &update.optimizer, optimizer, err);
    if (rc < 0 || (rc = check_settings(&update.optimizer, err)) < 0)
        return rc;
    update.lookups.request.states = update.optimizer.states;
    update.lookups.request.state_count = state_tables_needed(&update.optimizer);
    return stl_lookup_run(&update.lookups, err);
}
