#include "tests/graph/simulation.hpp"

#include <algorithm>
#include <numeric>
#include <span>

#include <nlohmann/json.hpp>

#include "core/workload.hpp"

namespace kernmill::compiler::graph::test {
namespace {

constexpr std::byte kSpoilt{0x7b};

std::span<std::byte> element_at(std::span<std::byte> bytes, const TensorDesc& tensor, int64_t position) {
  const Shape point = point_at(position, tensor.shape);
  const int64_t offset =
      std::inner_product(point.begin(), point.end(), tensor.effective_strides().begin(), int64_t{0});
  if ((offset + 1) * size_of(tensor.dtype) > std::ssize(bytes))
    throw std::out_of_range(tensor.name + " leaves its buffer");
  return bytes.subspan(offset * size_of(tensor.dtype));
}

std::vector<double> load(std::span<std::byte> bytes, const TensorDesc& tensor) {
  std::vector<double> values;
  values.reserve(element_count(tensor.shape));
  for (int64_t i = 0; i < element_count(tensor.shape); ++i)
    values.push_back(load_element(tensor.dtype, element_at(bytes, tensor, i).data()));
  return values;
}

void store(std::span<std::byte> bytes, const TensorDesc& tensor, const std::vector<double>& values) {
  for (int64_t i = 0; i < element_count(tensor.shape); ++i)
    store_element(tensor.dtype, values.at(i), element_at(bytes, tensor, i).data());
}

class Simulation {
 public:
  Simulation(const Plan& plan, const Config& sizes)
      : plan_(plan), sizes_(sizes), buffers_(plan.buffers_at(sizes)) {
    for (const Buffer& buffer : buffers_) {
      const std::string& name = buffer.tensor.name;
      if (buffer.within.empty()) memory_[name].resize(buffer.tensor.bytes(), kSpoilt);
      bytes_[name] = std::span(memory_.at(buffer.within.empty() ? name : buffer.within))
                         .subspan(buffer.offset, buffer.tensor.bytes());
    }
  }

  Arrays run(const Arrays& inputs) {
    const Json workload = parse_json(plan_.workload);
    for (const bool once : {true, false}) {
      for (const auto& [tensor, role, formulas, within, offset] : buffers_) {
        if (role != Role::prepared) std::ranges::fill(bytes_[tensor.name], kSpoilt);
        if (inputs.contains(tensor.name) && (!once || workload["inputs"][tensor.name].contains("constant")))
          store(bytes_[tensor.name], tensor, inputs.at(tensor.name));
      }
      for (const Call& call : plan_.calls) {
        if (call.once == once) run_call(call);
      }
    }
    Arrays outputs;
    for (const Buffer& buffer : buffers_) {
      if (workload["outputs"].contains(buffer.tensor.name))
        outputs[buffer.tensor.name] = load(bytes_[buffer.tensor.name], buffer.tensor);
    }
    return outputs;
  }

 private:
  void run_call(const Call& call) {
    const Plan& plan = plan_.regions[call.region];
    const Workload region = Workload::parse(parse_json(plan.workload)).at(sizes_);
    const auto bytes_of = [&](const std::string& name) { return bytes_.at(call.buffers.at(name).buffer); };
    // A kernel may write at any time, also before it has read.
    for (const Buffer& buffer : plan.buffers) {
      if (buffer.role == Role::scratch)
        std::ranges::fill(bytes_of(buffer.tensor.name).first(buffer.tensor.bytes()), kSpoilt);
    }
    for (const auto& [tensor, role, formulas, within, offset] : plan.buffers_at(sizes_)) {
      if (role == Role::output)
        store(bytes_of(tensor.name), tensor, std::vector<double>(element_count(tensor.shape), 1));
    }

    Arrays inputs;
    for (const TensorDesc& input : region.used_inputs())
      inputs[input.name] = load(bytes_of(input.name), input);
    const Arrays outputs = interpret(region.graph(), inputs);
    for (const TensorDesc& output : region.outputs())
      store(bytes_of(output.name), output, outputs.at(output.name));
  }

  const Plan& plan_;
  const Config& sizes_;
  std::vector<Buffer> buffers_;
  std::map<std::string, std::vector<std::byte>> memory_;
  std::map<std::string, std::span<std::byte>> bytes_;
};

}  // namespace

Arrays simulate(const Plan& plan, const Config& sizes, const Arrays& inputs) {
  return Simulation(plan, sizes).run(inputs);
}

}  // namespace kernmill::compiler::graph::test
